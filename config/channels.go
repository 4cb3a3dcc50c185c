package config

import (
	"math"
	"net"
	"net/mail"
	"net/url"
	"strings"
)

// How the connection to a mail server is encrypted.
const (
	StartTLS    = "starttls"
	ImplicitTLS = "implicit"
)

// GitHub is the [github] table.
type GitHub struct {
	// APIURL is the API's address, or that of a GitHub Enterprise Server. The default is github.com's.
	APIURL string `toml:"api_url"`
}

func (t *GitHub) defaults(*Config) { t.APIURL = "https://api.github.com/" }

func (t *GitHub) check(*Config) error { return checkTokenURL("github.api_url", t.APIURL) }

// SMTP is the [smtp] table.
type SMTP struct {
	// Host is the mail server. While it is empty, email nodes fail.
	Host string `toml:"host"`
	// Port defaults to 587.
	Port int `toml:"port"`
	// TLS is StartTLS or ImplicitTLS. The default is implicit on port 465 and STARTTLS elsewhere.
	TLS string `toml:"tls"`
	// CAFile holds PEM certificates to trust in place of the system's.
	CAFile string `toml:"ca_file"`
	// Username logs in with the secret SMTP_PASSWORD. Empty means no login.
	Username string `toml:"username"`
	// From is the sender.
	From string `toml:"from"`
}

func (t *SMTP) defaults(*Config) { t.Port = 587 }

func (t *SMTP) check(c *Config) error {
	const implicitPort = 465
	t.CAFile = c.Expand(t.CAFile)
	switch t.TLS = strings.ToLower(t.TLS); {
	case t.TLS == "" && t.Port == implicitPort:
		t.TLS = ImplicitTLS
	case t.TLS == "":
		t.TLS = StartTLS
	case t.TLS != StartTLS && t.TLS != ImplicitTLS:
		return bad("smtp.tls", "%q is unknown; write %q or %q, as mail is never sent in the clear", t.TLS, StartTLS, ImplicitTLS)
	}
	if t.Port < 1 || t.Port > math.MaxUint16 {
		return bad("smtp.port", "%d is not a port; the usual ones are 587 and 465", t.Port)
	}
	if strings.ContainsAny(t.Host, ":/ ") && net.ParseIP(t.Host) == nil {
		return bad("smtp.host", "%q is not a host name; write the name alone, and the port under `port`", t.Host)
	}
	if _, err := mail.ParseAddress(t.From); err != nil && t.Host != "" {
		return bad("smtp.from", "%q is not a sender; write one like \"Autonomic <bot@corp.example>\"", t.From)
	}
	return nil
}

// checkTokenURL checks an address to which a token is sent.
func checkTokenURL(key, address string) error {
	u, err := url.Parse(address)
	if err == nil && u.Host != "" {
		local := u.Hostname() == "localhost" || net.ParseIP(u.Hostname()).IsLoopback()
		if u.Scheme == "https" || u.Scheme == "http" && local {
			return nil
		}
	}
	return bad(key, "a token is sent to this address; begin it with https://")
}
