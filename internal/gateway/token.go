package gateway

import (
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/sandstate/sandstate/internal/protocol"
)

const (
	tokenHeader = "Sandstate-Token"
	tokenCookie = "sandstate_token"
	// hostOnly makes a browser refuse such a cookie from any other host. It needs TLS.
	hostOnly = "__Host-"
	// maxCookies is how many are tried, since another subdomain's page can plant some.
	maxCookies = 4
)

type source int

const (
	fromHeader source = iota
	fromQuery
	fromCookie
)

type credential struct {
	token string
	from  source
}

// credentials returns the tokens to try. Cookies count only on a preview's own origin.
func (h *handler) credentials(r *http.Request, own bool) (shown []credential) {
	if token := r.Header.Get(tokenHeader); token != "" {
		return []credential{{token, fromHeader}}
	}
	for pair := range strings.SplitSeq(r.URL.RawQuery, "&") {
		if token, ok := tokenOf(pair); ok {
			return []credential{{token, fromQuery}}
		}
	}
	for _, c := range r.CookiesNamed(h.cookieName()) {
		if own && len(shown) < maxCookies {
			shown = append(shown, credential{c.Value, fromCookie})
		}
	}
	return shown
}

// tokenOf reads one name=value pair of a query.
func tokenOf(pair string) (string, bool) {
	name, value, _ := strings.Cut(pair, "=")
	if name, _ = url.QueryUnescape(name); name != protocol.TokenParameter {
		return "", false
	}
	token, _ := url.QueryUnescape(value)
	return token, true
}

// withoutToken leaves the rest of a query byte for byte as it is.
func withoutToken(query string) string {
	return strings.Join(slices.DeleteFunc(strings.Split(query, "&"), func(pair string) bool {
		_, is := tokenOf(pair)
		return is
	}), "&")
}

func (h *handler) cookieName() string {
	if h.public.Scheme == "https" {
		return hostOnly + tokenCookie
	}
	return tokenCookie
}

// cookie outlives its link by a day, so that a visitor learns that it has expired.
func (h *handler) cookie(token string, expires time.Time) *http.Cookie {
	return &http.Cookie{
		Name: h.cookieName(), Value: token, Path: "/", MaxAge: int((time.Until(expires) + 24*time.Hour).Seconds()),
		HttpOnly: true, Secure: h.public.Scheme == "https", SameSite: http.SameSiteLaxMode,
	}
}

// isTokenCookie also knows a cookie with no name whose value looks like the token's.
func isTokenCookie(pair string) bool {
	name, _, _ := strings.Cut(strings.TrimLeft(pair, "= \t"), "=")
	name = strings.TrimSpace(name)
	return name == tokenCookie || name == hostOnly+tokenCookie
}

// isNavigation reports whether a browser is loading a page. It names the mode
// only to localhost and over TLS.
func isNavigation(r *http.Request) bool {
	mode := r.Header.Get("Sec-Fetch-Mode")
	return r.Method == http.MethodGet && (mode == "navigate" || mode == "" && r.Header.Get("Upgrade-Insecure-Requests") != "")
}

// isFromElsewhere reports whether another origin's page has made the request,
// other than by a link that is followed. Subdomains count as one site, so
// SameSite does not keep one sandbox's page from using another's cookie.
func isFromElsewhere(r *http.Request, origin string) bool {
	switch r.Header.Get("Sec-Fetch-Site") {
	case "same-origin", "none":
		return false
	case "":
		from := r.Header.Get("Origin")
		return from != "" && from != origin
	}
	return !isNavigation(r) || r.Header.Get("Sec-Fetch-Dest") != "document"
}
