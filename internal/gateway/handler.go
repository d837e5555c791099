package gateway

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/schemas"
)

const (
	// recheck is how often a request that is still going has its link checked again.
	recheck = 2 * time.Second
	// maxChecks keeps a flood of made-up tokens from crowding out other commands.
	maxChecks = 64
)

// sandbox is the part of a client's Sandbox that a gateway may use.
type sandbox interface {
	Previews(context.Context) ([]schemas.Preview, error)
	DialPreview(context.Context, schemas.Preview) (net.Conn, error)
}

type handler struct {
	public    *url.URL
	open      func(schemas.Address) (sandbox, error)
	logger    *slog.Logger
	proxy     *httputil.ReverseProxy
	transport *http.Transport
	checks    chan struct{}
	// guests has every open connection to a guest as a key.
	guests sync.Map
}

// visit is a request that has been let in.
type visit struct {
	sandbox sandbox
	preview schemas.Preview
	// origin is the preview's own, as the browser has it. It is empty for a
	// request to the gateway's bare address, which all sandboxes share.
	origin string
}

type visitKey struct{}

func visitOf(ctx context.Context) *visit { return ctx.Value(visitKey{}).(*visit) }

func newHandler(public *url.URL, logger *slog.Logger, open func(schemas.Address) (sandbox, error)) *handler {
	h := &handler{public: public, open: open, logger: logger, checks: make(chan struct{}, maxChecks)}
	h.setUpProxy()
	return h
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	v, shown, err := h.admit(r)
	if err != nil {
		h.refuse(w, r, err)
		return
	}
	if shown.from == fromQuery && v.origin != "" {
		http.SetCookie(w, h.cookie(shown.token, v.preview.ExpiresAt))
		// A page could read the token in its own address. A program may keep no cookies.
		if isNavigation(r) {
			w.Header().Set("Cache-Control", "no-store")
			clean := url.URL{Path: r.URL.Path, RawPath: r.URL.RawPath, RawQuery: withoutToken(r.URL.RawQuery)}
			w.Header().Set("Location", v.origin+clean.RequestURI())
			w.WriteHeader(http.StatusSeeOther)
			return
		}
	}
	ctx, end := context.WithCancelCause(context.WithValue(r.Context(), visitKey{}, v))
	defer end(nil)
	defer time.AfterFunc(time.Until(v.preview.ExpiresAt), func() { end(errBadLink) }).Stop()
	go h.watch(ctx, v, end)
	_ = http.NewResponseController(w).EnableFullDuplex() // a server may answer while it still reads
	h.proxy.ServeHTTP(w, r.WithContext(ctx))
}

// admit returns the visit that one of a request's tokens is good for.
func (h *handler) admit(r *http.Request) (*visit, credential, error) {
	subdomain, own := h.subdomain(r.Host)
	var origin string
	if own {
		origin = h.public.Scheme + "://" + strings.ToLower(r.Host)
	}
	shown, refusal := h.credentials(r, own), errNoToken
	for _, c := range shown {
		if c.from == fromCookie && isFromElsewhere(r, origin) {
			return nil, c, errCrossOrigin
		}
		v, err := h.check(r.Context(), c.token)
		switch {
		case errors.Is(err, errBadLink):
			refusal = errBadLink
		case err != nil:
			return nil, c, err
		case own && subdomain != v.preview.Subdomain:
			refusal = errOtherPreview
		case !own && isNavigation(r):
			return nil, c, sharedOrigin(protocol.PreviewOrigin(h.public, v.preview.Subdomain))
		default:
			v.origin = origin
			return v, c, nil
		}
	}
	return nil, credential{}, refusal
}

// subdomain leaves the port out of account, as cookies do.
func (h *handler) subdomain(host string) (string, bool) {
	name := strings.ToLower((&url.URL{Host: host}).Hostname())
	return strings.CutSuffix(strings.TrimSuffix(name, "."), "."+h.public.Hostname())
}

func (h *handler) check(ctx context.Context, token string) (*visit, error) {
	address, ok := protocol.TokenSandbox(token)
	if !ok {
		return nil, errBadLink
	}
	s, err := h.open(address)
	if err != nil {
		return nil, err
	}
	preview, err := h.find(ctx, s, protocol.PreviewID(token))
	return &visit{sandbox: s, preview: preview}, err
}

// find reads a sandbox's log, which wakes nothing.
func (h *handler) find(ctx context.Context, s sandbox, id string) (schemas.Preview, error) {
	select {
	case h.checks <- struct{}{}:
		defer func() { <-h.checks }()
	case <-ctx.Done():
		return schemas.Preview{}, ctx.Err()
	}
	list, err := s.Previews(ctx)
	if err != nil && schemas.CodeOf(err) != schemas.CodeNotFound {
		// Its words are not for someone who has yet to show a good token.
		h.logger.Debug("could not check a link", "error", err)
		return schemas.Preview{}, errUnchecked
	}
	i := slices.IndexFunc(list, func(p schemas.Preview) bool { return p.ID == id && time.Now().Before(p.ExpiresAt) })
	if i < 0 {
		return schemas.Preview{}, errBadLink
	}
	return list[i], nil
}

// watch ends a long request whose link is revoked.
func (h *handler) watch(ctx context.Context, v *visit, end context.CancelCauseFunc) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(recheck):
		}
		if _, err := h.find(ctx, v.sandbox, v.preview.ID); errors.Is(err, errBadLink) {
			end(err)
		}
	}
}
