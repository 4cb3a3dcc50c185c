package backend

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"go.temporal.io/api/proxy"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"autonomic/config"
)

// certificate writes a self-signed pair as dir/name.pem and dir/name.key.
func certificate(t *testing.T, dir, name string) tls.Certificate {
	public, private, err := ed25519.GenerateKey(nil)
	check(t, err)
	template := &x509.Certificate{DNSNames: []string{name}, NotAfter: time.Now().Add(time.Hour)}
	cert := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: must(x509.CreateCertificate(rand.Reader, template, template, public, private))})
	key := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(private))})
	check(t, os.WriteFile(filepath.Join(dir, name+".pem"), cert, 0o600))
	check(t, os.WriteFile(filepath.Join(dir, name+".key"), key, 0o600))
	return must(tls.X509KeyPair(cert, key))
}

// gateway puts TLS and an API key, if one is given, in front of a real server.
func gateway(t *testing.T, server *Backend, conf *tls.Config, apiKey string) string {
	demandKey := func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
		if apiKey != "" && !slices.Equal(metadata.ValueFromIncomingContext(ctx, "authorization"), []string{"Bearer " + apiKey}) {
			return nil, status.Error(codes.PermissionDenied, "Request unauthorized.")
		}
		return next(ctx, request)
	}
	front := grpc.NewServer(grpc.Creds(credentials.NewTLS(conf)), grpc.UnaryInterceptor(demandKey))
	workflowservice.RegisterWorkflowServiceServer(front, must(proxy.NewWorkflowServiceProxyServer(proxy.WorkflowServiceProxyOptions{
		Client: workflowservice.NewWorkflowServiceClient(server.conn),
	})))
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	go func() { _ = front.Serve(listener) }()
	t.Cleanup(front.Stop)
	return listener.Addr().String()
}

func TestOutsideServer(t *testing.T) {
	server := open(t, t.TempDir(), freePorts+`namespace = "team"`)
	home := t.TempDir()
	own := []tls.Certificate{certificate(t, home, "temporal.example")}
	workers := x509.NewCertPool()
	workers.AddCert(certificate(t, home, "worker").Leaf)
	certificate(t, home, "stranger")
	t.Setenv("RIGHT_KEY", "right")
	t.Setenv("WRONG_KEY", "wrong")

	const trust = "tls_ca = \"temporal.example.pem\"\ntls_server_name = \"temporal.example\"\n"
	table := func(address string) string { return fmt.Sprintf("namespace = \"team\"\naddress = %q\n", address) }
	mutual := table(gateway(t, server, &tls.Config{Certificates: own, ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: workers}, ""))
	keyed := table(gateway(t, server, &tls.Config{Certificates: own}, "right"))

	for name, settings := range map[string]string{
		"plain":   table(server.Address),
		"mTLS":    mutual + trust + "tls_cert = \"worker.pem\"\ntls_key = \"worker.key\"\n",
		"API key": keyed + trust + "api_key_secret = \"RIGHT_KEY\"\n",
	} {
		t.Run(name, func(t *testing.T) {
			b := open(t, home, settings)
			if b.Embedded || b.UIAddress != "" || len(b.Ports()) != 1 {
				t.Errorf("embedded %v, UI %q, ports %v", b.Embedded, b.UIAddress, b.Ports())
			}
			work(t, b.Client)
			wantResult(t, start(t, b.Client, name, oneStep, "a"), "a")

			relayed := open(t, home, settings+freePorts+"relay = true")
			owner := must(client.Dial(client.Options{HostPort: relayed.Address, Namespace: "team"}))
			defer owner.Close()
			wantResult(t, owner.GetWorkflow(t.Context(), name, ""), "a")
			if _, page := get(t, "http://"+relayed.UIAddress+"/api/v1/namespaces/team/workflows/"+name); !strings.Contains(page, "STATUS_COMPLETED") {
				t.Errorf("the UI shows %s", page)
			}
		})
	}

	for settings, advice := range map[string]string{
		fmt.Sprintf("address = %q", server.Address):      "namespace create --namespace default",
		table(server.Address) + "tls = true":             "set tls = false",
		keyed:                                            "set tls = true",
		keyed + "tls = true":                             "certificate",
		keyed + trust + `api_key_secret = "WRONG_KEY"`:   "check [temporal] api_key_secret",
		keyed + trust + `api_key_secret = "NO_SUCH_KEY"`: "secret NO_SUCH_KEY is not set",
		keyed + `tls_ca = "worker.key"`:                  "holds no certificate",
		mutual + trust:                                   "tls_cert",
		mutual + trust + "tls_cert = \"stranger.pem\"\ntls_key = \"stranger.key\"": "tls_cert",
		mutual + trust + "tls_cert = \"worker.pem\"\ntls_key = \"stranger.key\"":   "does not match",
	} {
		_, err := tryOpen(t, configure(t, home, settings))
		wantError(t, err, advice)
	}
}

func TestContradictorySettings(t *testing.T) {
	const outside = "address = \"temporal.example:7233\"\n"
	for table, want := range map[string]string{
		`address = "https://temporal.example:7233"`:     ":2: temporal.address",
		`address = "temporal.example"`:                  "write host:port",
		`tls_ca = "ca.pem"`:                             "set temporal.address too",
		`ui_listen = "8233"`:                            "temporal.ui_listen",
		`namespace = ""`:                                "temporal.namespace",
		outside + `tls_cert = "a"`:                      "set temporal.tls_key too",
		outside + `tls_key = "a"`:                       "set temporal.tls_cert too",
		outside + `worker = ""`:                         "temporal.worker",
		outside + "tls = false\napi_key_secret = \"K\"": "needs TLS",
	} {
		home := t.TempDir()
		check(t, os.WriteFile(filepath.Join(home, "config.toml"), []byte("[temporal]\n"+table), 0o600))
		_, err := config.LoadHome(home)
		wantError(t, err, want)
	}
	if !configure(t, t.TempDir(), outside).Temporal.UsesTLS() {
		t.Error("another host is reached without TLS by default")
	}
}
