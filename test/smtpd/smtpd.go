// Package smtpd runs aiosmtpd, a real mail server, for a test.
package smtpd

import (
	"bufio"
	"crypto/x509"
	_ "embed"
	"encoding/pem"
	"fmt"
	"net/http/httptest"
	"net/mail"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"autonomic/test/need"
)

// The one account.
const (
	Username = "robot"
	Password = "correct-horse-battery"
)

//go:embed server.py
var script string

// Server is a running mail server on 127.0.0.1.
type Server struct {
	Port int
	// CAFile is the server's self-signed certificate.
	CAFile string
	dir    string
}

// Start runs a server until the test ends. The mode is starttls, implicit or plain.
func Start(t *testing.T, mode string) *Server {
	t.Helper()
	dir := t.TempDir()
	s := &Server{dir: dir, CAFile: filepath.Join(dir, "server.pem")}
	must(t, os.WriteFile(s.CAFile, loopbackIdentity(t), 0o600))

	// The launcher names the one Python that surely has the module.
	launcher, err := os.ReadFile(need.Program(t, "aiosmtpd"))
	must(t, err)
	shebang, _, _ := strings.Cut(string(launcher), "\n")
	python := strings.Fields(strings.TrimPrefix(shebang, "#!"))
	cmd := exec.CommandContext(t.Context(), python[0], append(python[1:], "-W", "ignore", "-c", script, mode, Username, Password)...)
	cmd.Dir, cmd.Stderr = dir, t.Output()
	stdout, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
	_, err = fmt.Fscan(bufio.NewReader(stdout), &s.Port)
	must(t, err)
	return s
}

// Received returns the mail so far. The header X-Envelope-To lists its real recipients.
func (s *Server) Received(t *testing.T) []*mail.Message {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(s.dir, "*.eml"))
	must(t, err)
	messages := make([]*mail.Message, len(paths))
	for i, path := range paths {
		raw, err := os.ReadFile(path)
		must(t, err)
		messages[i], err = mail.ReadMessage(strings.NewReader(string(raw)))
		must(t, err)
	}
	return messages
}

// loopbackIdentity borrows httptest's certificate for 127.0.0.1, and its key.
func loopbackIdentity(t *testing.T) []byte {
	lender := httptest.NewTLSServer(nil)
	defer lender.Close()
	key, err := x509.MarshalPKCS8PrivateKey(lender.TLS.Certificates[0].PrivateKey)
	must(t, err)
	return append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: lender.Certificate().Raw}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
