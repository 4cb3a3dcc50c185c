package backend

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/api/proxy"
	"go.temporal.io/api/serviceerror"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"

	"autonomic/activities/record"
	"autonomic/config"
	"autonomic/workflows"
)

const (
	connectTimeout = 15 * time.Second
	// pollSilence is longer than a live worker's long poll.
	pollSilence = 90 * time.Second
	// maxReplyBytes is the SDK's own limit.
	maxReplyBytes = 128 << 20
)

// connect dials an outside server and checks that it has our namespace.
func (b *Backend) connect(ctx context.Context, cfg *config.Config) error {
	settings := &cfg.Temporal
	b.Address = settings.Address
	if settings.OnLoopback() {
		_, text, _ := net.SplitHostPort(settings.Address)
		port, _ := strconv.Atoi(text) // checked when it was read
		b.ports = append(b.ports, port)
	}

	options := client.Options{HostPort: settings.Address, Identity: cfg.HomeName()}
	transport := insecure.NewCredentials()
	headers := []string{"temporal-namespace", b.Namespace}
	var err error
	if settings.UsesTLS() {
		if options.ConnectionOptions.TLS, err = tlsConfig(settings); err != nil {
			return err
		}
		transport = credentials.NewTLS(options.ConnectionOptions.TLS)
	}
	if settings.APIKeySecret != "" {
		key, err := cfg.Secret(settings.APIKeySecret)
		if err != nil {
			return fmt.Errorf("[temporal] api_key_secret: %w", err)
		}
		options.Credentials = client.NewAPIKeyStaticCredentials(key)
		headers = append(headers, "authorization", "Bearer "+key)
	}

	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	if err = b.dial(ctx, options); err == nil {
		_, err = b.Client.WorkflowService().DescribeNamespace(ctx, &workflowservice.DescribeNamespaceRequest{Namespace: b.Namespace})
	}
	if err != nil {
		return fmt.Errorf("cannot use the Temporal server at %s: %w; %s", settings.Address, err, connectAdvice(err, settings))
	}

	b.conn, err = grpc.NewClient(settings.Address,
		grpc.WithTransportCredentials(transport),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxReplyBytes)),
		grpc.WithUnaryInterceptor(withHeaders(metadata.Pairs(headers...))),
	)
	if err == nil {
		b.closers = append(b.closers, b.conn.Close)
	}
	return err
}

// join connects as a worker. Two homes under one name would each be handed the other's steps.
func (b *Backend) join(ctx context.Context, cfg *config.Config) error {
	if err := b.connect(ctx, cfg); err != nil {
		return err
	}
	queue, err := b.Client.DescribeTaskQueue(ctx, workflows.HostQueue(cfg.Temporal.Worker), enumspb.TASK_QUEUE_TYPE_WORKFLOW)
	if err != nil {
		return fmt.Errorf("cannot use the Temporal server at %s: %w", cfg.Temporal.Address, err)
	}
	own := cfg.HomeName()
	for _, poller := range queue.GetPollers() {
		if poller.GetIdentity() != own && time.Since(poller.GetLastAccessTime().AsTime()) < pollSilence {
			return fmt.Errorf("the worker name %q is in use by %s; set another [temporal] worker, or stop that one and wait %d seconds",
				cfg.Temporal.Worker, poller.GetIdentity(), pollSilence/time.Second)
		}
	}
	return record.WriteFile(cfg.Path(config.HomeNameFile), []byte(own+"\n"))
}

// relay passes the workflow API from our door to the outside server.
func (b *Backend) relay(api net.Listener) error {
	service, err := proxy.NewWorkflowServiceProxyServer(proxy.WorkflowServiceProxyOptions{Client: workflowservice.NewWorkflowServiceClient(b.conn)})
	if err != nil {
		return err
	}
	server := grpc.NewServer()
	workflowservice.RegisterWorkflowServiceServer(server, service)
	grpc_health_v1.RegisterHealthServer(server, health.NewServer())
	go func() { _ = server.Serve(api) }() // returns when the server stops
	b.onClose(server.Stop)
	b.Address = api.Addr().String()
	return nil
}

func tlsConfig(settings *config.Temporal) (*tls.Config, error) {
	conf := &tls.Config{MinVersion: tls.VersionTLS12, ServerName: settings.TLSServerName}
	if settings.TLSCA != "" {
		authorities, err := os.ReadFile(settings.TLSCA)
		if err != nil {
			return nil, fmt.Errorf("[temporal] tls_ca: %w", err)
		}
		conf.RootCAs = x509.NewCertPool()
		if !conf.RootCAs.AppendCertsFromPEM(authorities) {
			return nil, fmt.Errorf("[temporal] tls_ca: %s holds no certificate; it must be PEM, with a BEGIN CERTIFICATE line", settings.TLSCA)
		}
	}
	if settings.TLSCert == "" {
		return conf, nil
	}
	// The pair is read for each connection, so a renewed one needs no restart.
	conf.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		pair, err := tls.LoadX509KeyPair(settings.TLSCert, settings.TLSKey)
		if err != nil {
			return nil, fmt.Errorf("[temporal] tls_cert and tls_key: %w", err)
		}
		return &pair, nil
	}
	_, err := conf.GetClientCertificate(nil)
	return conf, err
}

func withHeaders(headers metadata.MD) grpc.UnaryClientInterceptor {
	return func(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
		given, _ := metadata.FromOutgoingContext(ctx)
		merged := metadata.Join(given)
		for name, values := range headers {
			merged.Set(name, values...)
		}
		return invoke(metadata.NewOutgoingContext(ctx, merged), method, request, reply, conn, options...)
	}
}

func connectAdvice(err error, settings *config.Temporal) string {
	if _, ok := errors.AsType[*serviceerror.NamespaceNotFound](err); ok {
		return fmt.Sprintf("create it with `temporal operator namespace create --namespace %s`, or change [temporal] namespace", settings.Namespace)
	}
	if _, ok := errors.AsType[*serviceerror.PermissionDenied](err); ok {
		return "check [temporal] api_key_secret or tls_cert, and that they may use the namespace"
	}
	if settings.UsesTLS() {
		return "check that it is up, and [temporal] address, tls_ca, tls_cert and tls_server_name; for a server without TLS, set tls = false"
	}
	return "check that it is up, and [temporal] address; for a server with TLS, set tls = true"
}
