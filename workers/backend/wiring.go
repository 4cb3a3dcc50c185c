package backend

import (
	"net"
	"sync"

	"go.temporal.io/server/common"
	"go.temporal.io/server/common/log"
	"go.temporal.io/server/common/log/tag"
	"go.temporal.io/server/common/metrics"
	"go.temporal.io/server/common/primitives"
	"go.temporal.io/server/common/rpc"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
)

// inProcessTarget is the address of every link; the dial options decide which service answers.
const inProcessTarget = "passthrough:///in-process"

// wiring joins the embedded server's services without any port.
type wiring struct {
	links  map[primitives.ServiceName]*link
	logger log.Logger

	mutex sync.Mutex
	conns []*grpc.ClientConn
}

func newWiring(logger log.Logger) *wiring {
	return &wiring{logger: logger, links: map[primitives.ServiceName]*link{
		primitives.FrontendService: newLink(),
		primitives.HistoryService:  newLink(),
		primitives.MatchingService: newLink(),
	}}
}

// connect returns a connection such as one service expects to have to another.
func (w *wiring) connect(service primitives.ServiceName) *grpc.ClientConn {
	conn, err := rpc.Dial(inProcessTarget, nil, w.logger, metrics.NoopMetricsHandler, w.links[service].dialOptions()...)
	if err != nil {
		w.logger.Fatal("invalid dial options", tag.Error(err))
	}
	w.mutex.Lock()
	defer w.mutex.Unlock()
	w.conns = append(w.conns, conn)
	return conn
}

// hangUp ends all calls, so that stopping does not wait for long polls to run out.
func (w *wiring) hangUp() {
	w.links[primitives.FrontendService].server.Stop()
	for _, link := range w.links {
		link.hangUp()
	}
	w.mutex.Lock()
	defer w.mutex.Unlock()
	for _, conn := range w.conns {
		_ = conn.Close() // a service may have closed its own
	}
}

// plainConn returns a connection over a link with no interceptors but the link's own.
func plainConn(options []grpc.DialOption) (*grpc.ClientConn, error) {
	return grpc.NewClient(inProcessTarget, append(options, grpc.WithTransportCredentials(insecure.NewCredentials()))...)
}

// rpcFactory is how one service listens and reaches the others.
type rpcFactory struct {
	common.RPCFactory
	wiring *wiring
	own    *link
}

func (f rpcFactory) GetGRPCListener() net.Listener { return f.own.pipe }

func (f rpcFactory) GetFrontendGRPCServerOptions() ([]grpc.ServerOption, error) {
	return f.own.serverOptions(), nil
}

func (f rpcFactory) GetInternodeGRPCServerOptions() ([]grpc.ServerOption, error) {
	return f.own.serverOptions(), nil
}

func (f rpcFactory) CreateLocalFrontendGRPCConnection() *grpc.ClientConn {
	return f.wiring.connect(primitives.FrontendService)
}

// CreateRemoteFrontendGRPCConnection also leads to our frontend, as there is no other cluster.
func (f rpcFactory) CreateRemoteFrontendGRPCConnection(string) *grpc.ClientConn {
	return f.wiring.connect(primitives.FrontendService)
}

func (f rpcFactory) CreateHistoryGRPCConnection(string) *grpc.ClientConn {
	return f.wiring.connect(primitives.HistoryService)
}

func (f rpcFactory) CreateMatchingGRPCConnection(string) *grpc.ClientConn {
	return f.wiring.connect(primitives.MatchingService)
}
