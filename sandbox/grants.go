package sandbox

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// maxGrants bounds the sockets that one step's gateway listens on.
const maxGrants = 100

// grant lets a step reach one port of a host, or of every name in a domain.
type grant struct {
	// host is a lower-case name, "*.domain", or an address.
	host string
	port uint16
	// trusted grants come from the user's own settings, and may lead to a private address.
	trusted bool
}

// IsPreset reports whether a grant names an ecosystem rather than a host.
func IsPreset(grant string) bool {
	return slices.Contains(Presets(), grant)
}

// ValidateGrant checks the spelling of an entry of Policy.Network.
func ValidateGrant(text string) error {
	if IsPreset(text) {
		return nil
	}
	_, err := parseGrant(text)
	return err
}

func parseGrant(text string) (grant, error) {
	host, portText, err := net.SplitHostPort(text)
	if err != nil || strings.Contains(text, "/") {
		return grant{}, fmt.Errorf("network grant %q is neither host:port, such as db.example:5432 or *.example.com:443, nor a preset (%s)",
			text, strings.Join(Presets(), ", "))
	}
	port, err := strconv.ParseUint(portText, 10, 16)
	if err != nil || port == 0 {
		return grant{}, fmt.Errorf("network grant %q needs a port from 1 to 65535", text)
	}
	if address, err := netip.ParseAddr(host); err == nil {
		if address = address.Unmap(); address.IsUnspecified() || address.IsMulticast() || address.Zone() != "" {
			return grant{}, fmt.Errorf("network grant %q does not name one host; for this machine write localhost:%d", text, port)
		}
		return grant{host: address.String(), port: uint16(port)}, nil
	}
	host = canonicalName(host)
	if !isHostName(strings.TrimPrefix(host, "*.")) {
		return grant{}, fmt.Errorf("network grant %q has a bad host: write a name, an address or *.domain", text)
	}
	return grant{host: host, port: uint16(port)}, nil
}

func canonicalName(name string) string {
	return strings.ToLower(strings.TrimSuffix(name, "."))
}

// isHostName refuses a last label of digits, which resolvers read as an address.
func isHostName(name string) bool {
	labels := strings.Split(name, ".")
	for _, label := range labels {
		if label == "" || len(label) > 63 || strings.Trim(label, "abcdefghijklmnopqrstuvwxyz0123456789-_") != "" {
			return false
		}
	}
	return len(name) <= 253 && strings.Trim(labels[len(labels)-1], "0123456789") != ""
}

func (g grant) isWildcard() bool {
	return strings.HasPrefix(g.host, "*.")
}

// covers reports whether the grant is for this name or address.
func (g grant) covers(host string) bool {
	switch {
	case g.isWildcard():
		return isHostName(host) && strings.HasSuffix(host, g.host[1:])
	case isLocalhost(g.host):
		return isLocalhost(host)
	}
	return g.host == host
}

// isLocalhost reports whether host is one of the usual names of this machine.
func isLocalhost(host string) bool {
	return host == "localhost" || host == "127.0.0.1" || host == "::1"
}

func (g grant) String() string {
	return net.JoinHostPort(g.host, strconv.Itoa(int(g.port)))
}
