package backend

import (
	"context"
	"net"
	"reflect"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"
	"google.golang.org/protobuf/proto"
)

const pipeBytes = 32 << 10

// link carries calls to one gRPC server in this process.
//
// The first call of each method travels as real gRPC over a pipe, and the server shows the link its
// handler for that method, interceptors included. Later calls run that handler on the caller's
// goroutine, which spares the HTTP/2 framing and four goroutine switches a hop. Messages are still
// copied through their wire form: both sides alter them, and some replies are read as another type.
type link struct {
	pipe   *bufconn.Listener
	server *grpc.Server
	// methods maps a full method name to its grpc.UnaryHandler and request type.
	methods sync.Map
	open    context.Context // ends the calls in flight when the link closes
	hangUp  context.CancelFunc
}

type method struct {
	handler grpc.UnaryHandler
	request reflect.Type
}

func newLink() *link {
	open, hangUp := context.WithCancel(context.Background())
	return &link{pipe: bufconn.Listen(pipeBytes), open: open, hangUp: hangUp}
}

func (l *link) serverOptions() []grpc.ServerOption {
	// gRPC runs this interceptor ahead of all chained ones.
	return []grpc.ServerOption{grpc.UnaryInterceptor(l.learn)}
}

func (l *link) dialOptions() []grpc.DialOption {
	return []grpc.DialOption{
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return l.pipe.DialContext(ctx) }),
		grpc.WithChainUnaryInterceptor(l.call),
	}
}

func (l *link) learn(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	l.methods.LoadOrStore(info.FullMethod, method{handler, reflect.TypeOf(request).Elem()})
	return handler(ctx, request)
}

func (l *link) call(ctx context.Context, name string, request, reply any, conn *grpc.ClientConn, overPipe grpc.UnaryInvoker, options ...grpc.CallOption) error {
	found, _ := l.methods.Load(name)
	method, known := found.(method)
	if !known {
		return overPipe(ctx, name, request, reply, conn, options...)
	}
	if l.open.Err() != nil {
		return status.Error(codes.Canceled, "the server has stopped") // callers would retry Unavailable
	}
	received := reflect.New(method.request).Interface()
	if err := copyMessage(received, request); err != nil {
		return err
	}
	stream := &callStream{method: name}
	serverCtx, finish := l.serverContext(ctx, stream)
	defer finish()
	response, err := method.handler(serverCtx, received)
	stream.deliver(options)
	switch {
	case err == nil:
		return copyMessage(reply, response)
	case ctx.Err() != nil:
		return status.FromContextError(ctx.Err()).Err()
	default:
		return status.Convert(err).Err()
	}
}

// serverContext holds what a network would carry over from the caller's context, and no other value.
func (l *link) serverContext(caller context.Context, stream *callStream) (context.Context, func()) {
	headers, _ := metadata.FromOutgoingContext(caller)
	ctx := grpc.NewContextWithServerTransportStream(metadata.NewIncomingContext(l.open, headers), stream)
	var cancel context.CancelFunc
	if deadline, ok := caller.Deadline(); ok {
		ctx, cancel = context.WithDeadline(ctx, deadline)
	} else {
		ctx, cancel = context.WithCancel(ctx)
	}
	stop := context.AfterFunc(caller, cancel)
	return ctx, func() { stop(); cancel() }
}

func copyMessage(to, from any) error {
	source, _ := from.(proto.Message)
	target, _ := to.(proto.Message)
	wire, err := proto.Marshal(source)
	if err == nil {
		err = proto.Unmarshal(wire, target)
	}
	if err != nil {
		return status.Errorf(codes.Internal, "copying %T: %v", from, err)
	}
	return nil
}

// callStream collects the headers and trailers that a handler sets.
type callStream struct {
	method          string
	mutex           sync.Mutex
	header, trailer metadata.MD
}

func (s *callStream) Method() string                  { return s.method }
func (s *callStream) SetHeader(md metadata.MD) error  { return s.add(&s.header, md) }
func (s *callStream) SendHeader(md metadata.MD) error { return s.add(&s.header, md) }
func (s *callStream) SetTrailer(md metadata.MD) error { return s.add(&s.trailer, md) }

func (s *callStream) add(to *metadata.MD, md metadata.MD) error {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	*to = metadata.Join(*to, md)
	return nil
}

func (s *callStream) deliver(options []grpc.CallOption) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	for _, option := range options {
		switch option := option.(type) {
		case grpc.HeaderCallOption:
			*option.HeaderAddr = s.header
		case grpc.TrailerCallOption:
			*option.TrailerAddr = s.trailer
		}
	}
}
