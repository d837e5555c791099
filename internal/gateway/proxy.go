package gateway

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

const (
	// keepIdle is short, since an open connection keeps its sandbox awake.
	keepIdle = 2 * time.Second
	// maxPerLink leaves half of a guest's connections to others. More requests queue.
	maxPerLink = 128
	// lastBytes is how long a connection that is closed may take over what is queued.
	lastBytes = 2 * time.Second
	// originHeader tells a server where it is published.
	originHeader = "Sandstate-Origin"
)

func (h *handler) setUpProxy() {
	h.transport = &http.Transport{
		DialContext: h.dial, DisableCompression: true, IdleConnTimeout: keepIdle,
		MaxConnsPerHost: maxPerLink, MaxIdleConnsPerHost: 16, MaxResponseHeaderBytes: 256 << 10,
	}
	h.proxy = &httputil.ReverseProxy{
		Rewrite: toGuest, Transport: h.transport, ModifyResponse: fromGuest, ErrorHandler: h.refuse,
		FlushInterval: -1, ErrorLog: slog.NewLogLogger(h.logger.Handler(), slog.LevelDebug),
	}
}

func (h *handler) dial(ctx context.Context, _, _ string) (net.Conn, error) {
	v := visitOf(ctx)
	conn, err := v.sandbox.DialPreview(ctx, v.preview)
	if err != nil {
		return nil, dialError{err}
	}
	c := &guestConn{Conn: conn}
	c.close = sync.OnceFunc(func() {
		defer h.guests.Delete(c)
		_ = conn.SetWriteDeadline(time.Now().Add(lastBytes))
		_ = conn.Close()
	})
	h.guests.Store(c, nil)
	return c, nil
}

// guestConn closes in the background, since the transport expects that to be quick.
type guestConn struct {
	net.Conn
	close func()
}

func (c *guestConn) Close() error {
	go c.close()
	return nil
}

func (c *guestConn) CloseWrite() error { return closeWrite(c.Conn) }

// close returns once the guests have been told.
func (h *handler) close() {
	var closing sync.WaitGroup
	for c := range h.guests.Range {
		closing.Go(c.(*guestConn).close)
	}
	closing.Wait()
}

func (v *visit) localhost() string { return "localhost:" + strconv.Itoa(v.preview.Port) }

// toGuest makes a request look as if a browser in the guest had made it, which
// passes dev servers' checks of Host and Origin. X-Forwarded-Host is left out,
// since servers that find it compare Origin with that instead.
func toGuest(r *httputil.ProxyRequest) {
	v, header := visitOf(r.In.Context()), r.Out.Header
	// The transport pools by the URL's host, so each link has connections of its own.
	r.Out.URL.Scheme, r.Out.URL.Host, r.Out.Host = "http", v.preview.Subdomain+"."+v.preview.ID, v.localhost()
	r.Out.URL.RawQuery = withoutToken(r.In.URL.RawQuery)
	header.Del(tokenHeader)
	header.Del(originHeader)
	var cookies []string
	for _, line := range header.Values("Cookie") {
		cookies = append(cookies, slices.DeleteFunc(strings.Split(line, ";"), isTokenCookie)...)
	}
	if header.Del("Cookie"); len(cookies) > 0 && v.origin != "" {
		header.Set("Cookie", strings.TrimSpace(strings.Join(cookies, ";")))
	}
	if page, query, ok := strings.Cut(header.Get("Referer"), "?"); ok {
		header.Set("Referer", strings.TrimSuffix(page+"?"+withoutToken(query), "?"))
	}
	if v.origin == "" {
		return
	}
	header.Set(originHeader, v.origin)
	// Any other origin stays as it is, for the server to judge.
	for _, name := range []string{"Origin", "Referer"} {
		if rest, ok := strings.CutPrefix(header.Get(name), v.origin); ok && (rest == "" || rest[0] == '/') {
			header.Set(name, "http://"+v.localhost()+rest)
		}
	}
}

// fromGuest keeps a response's effects within its own origin.
func fromGuest(res *http.Response) error {
	v, header := visitOf(res.Request.Context()), res.Header
	header.Del("Clear-Site-Data") // it reaches the cookies of the whole domain
	cookies := header.Values("Set-Cookie")
	header.Del("Set-Cookie")
	if v.origin == "" {
		header.Add("Content-Security-Policy", "sandbox") // in case a browser shows it after all
		return nil
	}
	for _, line := range cookies {
		if parts := strings.Split(line, ";"); !isTokenCookie(parts[0]) {
			attributes := slices.DeleteFunc(parts[1:], func(attribute string) bool {
				name, _, _ := strings.Cut(attribute, "=")
				return strings.EqualFold(strings.TrimSpace(name), "domain")
			})
			header.Add("Set-Cookie", strings.Join(parts[:1+len(attributes)], ";"))
		}
	}
	if to, err := url.Parse(header.Get("Location")); err == nil && v.isLocal(to) {
		to.Scheme, to.Host, _ = strings.Cut(v.origin, "://")
		header.Set("Location", to.String())
	}
	return nil
}

// isLocal reports whether the server means itself by a URL.
func (v *visit) isLocal(u *url.URL) bool {
	port := strconv.Itoa(v.preview.Port)
	return (u.Port() == port || u.Port() == "" && port == "80") && slices.Contains([]string{"localhost", "127.0.0.1", "::1", "0.0.0.0"}, u.Hostname())
}
