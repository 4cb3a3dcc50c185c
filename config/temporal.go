package config

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"net"
	"os"
	"strings"
)

// Temporal is the [temporal] table.
type Temporal struct {
	// Listen and UIListen are the loopback addresses of the gRPC API and the Web UI. Port 0 picks a free
	// port. With Address they are used only if Relay is set.
	Listen   string `toml:"listen"`
	UIListen string `toml:"ui_listen"`
	// Namespace holds the runs. The embedded server creates it; an outside one must have it.
	Namespace string `toml:"namespace"`

	// Address is an outside server, in place of the embedded one. The settings below need it.
	Address string `toml:"address"`
	// Worker names this host among the workers of an outside server. The default is HomeName.
	Worker string `toml:"worker"`
	// Relay offers the outside server on Listen and UIListen, to our own user, with our credentials.
	Relay bool `toml:"relay"`
	// TLS is on unless Address is on loopback and no credential is given. Read it with UsesTLS.
	TLS *bool `toml:"tls"`
	// TLSCA is a PEM file of the authorities to trust, in place of the system's.
	TLSCA string `toml:"tls_ca"`
	// TLSCert and TLSKey are PEM files that prove this worker to the server.
	TLSCert string `toml:"tls_cert"`
	TLSKey  string `toml:"tls_key"`
	// TLSServerName is the name in the server's certificate, if that is not Address's host.
	TLSServerName string `toml:"tls_server_name"`
	// APIKeySecret is the name of the secret that holds an API key.
	APIKeySecret string `toml:"api_key_secret"`
}

// UsesTLS reports whether the connection to an outside server is encrypted.
func (t *Temporal) UsesTLS() bool {
	if t.TLS != nil {
		return *t.TLS
	}
	return !t.OnLoopback() || t.credentialKey() != ""
}

// OnLoopback reports whether Address is on this machine's loopback.
func (t *Temporal) OnLoopback() bool {
	host, _, _ := net.SplitHostPort(t.Address)
	return strings.EqualFold(host, "localhost") || net.ParseIP(host).IsLoopback()
}

// HomeNameFile keeps HomeName once a worker has used it, since its runs are tied to the name.
const HomeNameFile = "worker-name"

// HomeName tells this home from any other: the host's name, and a digest of the home's path.
func (c *Config) HomeName() string {
	if kept, _ := os.ReadFile(c.Path(HomeNameFile)); len(kept) > 0 {
		return strings.TrimSpace(string(kept))
	}
	host, _ := os.Hostname()
	digest := sha256.Sum256([]byte(c.Home))
	return fmt.Sprintf("%s-%x", host, digest[:3])
}

func (t *Temporal) defaults(c *Config) {
	t.Listen, t.UIListen, t.Namespace = "127.0.0.1:7233", "127.0.0.1:8233", "default"
	t.Worker = c.HomeName()
}

func (t *Temporal) check(c *Config) error {
	t.TLSCA, t.TLSCert, t.TLSKey = c.Expand(t.TLSCA), c.Expand(t.TLSCert), c.Expand(t.TLSKey)
	if t.Namespace == "" {
		return bad("temporal.namespace", "empty; leave it out for \"default\"")
	}
	return cmp.Or(checkListen("temporal.listen", t.Listen), checkListen("temporal.ui_listen", t.UIListen), t.checkOutside())
}

func (t *Temporal) checkOutside() error {
	credential := t.credentialKey()
	switch {
	case t.Address == "" && credential != "":
		return bad(credential, "only an outside server uses this; set temporal.address too")
	case t.Address == "":
		return nil
	case checkListen("", t.Address) != nil || strings.Contains(t.Address, "/"):
		return bad("temporal.address", "%q is not an address; write host:port, as in \"temporal.example:7233\"", t.Address)
	case t.Worker == "":
		return bad("temporal.worker", "empty; give this host a name that no other worker has")
	case !t.UsesTLS() && credential != "":
		return bad("temporal.tls", "false, but %s needs TLS; remove one of the two", credential)
	case t.TLSCert != "" && t.TLSKey == "":
		return bad("temporal.tls_cert", "set temporal.tls_key too")
	case t.TLSKey != "" && t.TLSCert == "":
		return bad("temporal.tls_key", "set temporal.tls_cert too")
	}
	return nil
}

// credentialKey names a setting that is given and makes sense only over TLS.
func (t *Temporal) credentialKey() string {
	for _, setting := range []struct{ key, value string }{
		{"tls_ca", t.TLSCA}, {"tls_cert", t.TLSCert}, {"tls_key", t.TLSKey},
		{"tls_server_name", t.TLSServerName}, {"api_key_secret", t.APIKeySecret},
	} {
		if setting.value != "" {
			return "temporal." + setting.key
		}
	}
	return ""
}
