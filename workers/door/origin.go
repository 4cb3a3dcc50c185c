package door

import (
	"net/http"
	"net/netip"
	"net/url"
	"strings"
)

// SameOrigin keeps other web pages away from next. It admits the server's own pages, programs that are
// not browsers, and a person who follows a link to the server from elsewhere.
func SameOrigin(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case !isLoopbackName(r.Host):
			http.Error(w, "This server answers only to localhost, 127.0.0.1 and [::1].", http.StatusForbidden)
		case fromAnotherPage(r):
			http.Error(w, "Other web pages may not use this server.", http.StatusForbidden)
		default:
			w.Header().Set("X-Frame-Options", "SAMEORIGIN")
			w.Header().Set("X-Content-Type-Options", "nosniff")
			w.Header().Set("Cross-Origin-Opener-Policy", "same-origin")
			w.Header().Set("Referrer-Policy", "same-origin")
			next.ServeHTTP(w, r)
		}
	})
}

// isLoopbackName defeats DNS rebinding, where a stranger's name comes to point at loopback. Any port
// passes, because a tunnel changes it.
func isLoopbackName(hostPort string) bool {
	host := (&url.URL{Host: hostPort}).Hostname()
	ip, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || err == nil && ip.IsLoopback()
}

func fromAnotherPage(r *http.Request) bool {
	if origin := r.Header.Get("Origin"); origin != "" && !strings.EqualFold(origin, "http://"+r.Host) {
		return true
	}
	switch r.Header.Get("Sec-Fetch-Site") {
	case "", "none", "same-origin":
		return false
	}
	followsLink := r.Method == http.MethodGet && r.Header.Get("Sec-Fetch-Dest") == "document"
	return !followsLink
}
