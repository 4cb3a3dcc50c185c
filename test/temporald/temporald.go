// Package temporald runs Temporal's own server on Postgres, with the scripts and settings that
// docker-compose.yml gives it.
package temporald

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"autonomic/memory/cluster"
	"autonomic/test/need"
	"autonomic/workers/door"
)

// Server is a running server that demands a client certificate.
type Server struct {
	Address     string
	credentials string
}

// Start runs a server until the test ends.
func Start(tb testing.TB) *Server {
	tb.Helper()
	need.Program(tb, "temporal")
	need.Program(tb, "openssl")
	port := freePorts(8)
	s := &Server{Address: "127.0.0.1:" + port, credentials: tb.TempDir()}
	env := append(os.Environ(),
		"PATH="+programs(tb)+":"+os.Getenv("PATH"), "CREDENTIALS="+s.credentials,
		"SQL_HOST=127.0.0.1", "SQL_PORT="+postgres(tb), "TEMPORAL_PORT="+port, "TEMPORAL_ADDRESS="+s.Address,
	)
	script := func(name string) *exec.Cmd {
		cmd := exec.Command("sh", filepath.Join(need.Root(), "deploy", "compose", name))
		cmd.Env = env
		return cmd
	}
	// Compose runs these at every start.
	for range 2 {
		output(tb, script("credentials.sh"))
		output(tb, script("temporal-schema.sh"))
	}

	var log strings.Builder
	server := script("temporal-server.sh")
	server.Stdout, server.Stderr = &log, &log
	server.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	check(tb, server.Start())
	tb.Cleanup(func() {
		_ = server.Process.Kill()
		_ = server.Wait()
		if tb.Failed() {
			tb.Logf("the Temporal server said:\n%.1500s", &log)
		}
	})
	output(tb, script("temporal-namespace.sh"))
	return s
}

// Settings is the [temporal] table of a worker with this name.
func (s *Server) Settings(worker string) string {
	return fmt.Sprintf("[temporal]\naddress = %q\nworker = %q\ntls_server_name = \"temporal\"\ntls_ca = %q\ntls_cert = %q\ntls_key = %q\n",
		s.Address, worker, s.file("ca.pem"), s.file("own.pem"), s.file("own.key"))
}

// Env lets the temporal command in.
func (s *Server) Env() []string {
	return []string{
		"TEMPORAL_ADDRESS=" + s.Address, "TEMPORAL_TLS_SERVER_NAME=temporal", "TEMPORAL_TLS_CA=" + s.file("ca.pem"),
		"TEMPORAL_TLS_CERT=" + s.file("own.pem"), "TEMPORAL_TLS_KEY=" + s.file("own.key"),
	}
}

func (s *Server) file(name string) string { return filepath.Join(s.credentials, "worker", name) }

// programs returns a folder with go.mod's tools under the names that they have in Temporal's images.
func programs(tb testing.TB) string {
	dir := tb.TempDir()
	for name, tool := range map[string]string{"temporal-server": "server", "temporal-sql-tool": "tools/sql"} {
		build := exec.Command("go", "tool", "-n", "go.temporal.io/server/cmd/"+tool)
		build.Dir = need.Root()
		check(tb, os.Symlink(strings.TrimSpace(output(tb, build)), filepath.Join(dir, name)))
	}
	return dir
}

// postgres starts a private cluster, and returns a TCP port that leads to its socket.
func postgres(tb testing.TB) string {
	database, err := cluster.Join(tb.TempDir())
	if err != nil {
		need.Missing(tb, "%v", err)
	}
	tb.Cleanup(func() { check(tb, database.Leave()) })
	listener, err := door.Listen("127.0.0.1:0", "postgres", slog.Default())
	check(tb, err)
	tb.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go forward(tb.Context(), conn, database)
		}
	}()

	admin, err := pgconn.Connect(tb.Context(), fmt.Sprintf("postgres://%s@%s/postgres?sslmode=disable", cluster.User, listener.Addr()))
	check(tb, err)
	defer admin.Close(tb.Context())
	check(tb, admin.Exec(tb.Context(), "CREATE ROLE temporal LOGIN CREATEDB").Close())
	return strconv.Itoa(listener.Port())
}

func forward(ctx context.Context, conn net.Conn, database *cluster.Cluster) {
	defer conn.Close()
	server, err := database.Dial(ctx)
	if err != nil {
		return
	}
	go func() {
		_, _ = io.Copy(server, conn)
		_ = server.Close()
	}()
	_, _ = io.Copy(conn, server)
}

// freePorts returns the first of some free ports in a row, below those that the kernel hands out.
func freePorts(count int) string {
	for first, free := 20_000+rand.IntN(10_000), 0; ; {
		if listener, err := net.Listen("tcp", "127.0.0.1:"+strconv.Itoa(first+free)); err == nil {
			_ = listener.Close()
			free++
		} else {
			first, free = first+free+1, 0
		}
		if free == count {
			return strconv.Itoa(first)
		}
	}
}

func output(tb testing.TB, cmd *exec.Cmd) string {
	tb.Helper()
	var log strings.Builder
	cmd.Stderr = &log
	out, err := cmd.Output()
	if err != nil {
		tb.Fatalf("%s: %v\n%s%s", cmd, err, out, &log)
	}
	return string(out)
}

func check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}
