package gateway

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/sandstate/sandstate/schemas"
)

// page is a refusal, and what to do about it.
type page struct {
	status        int
	title, advice string
}

func (p page) Error() string { return p.title }

var (
	errNoToken = page{http.StatusUnauthorized, "This preview needs its link.",
		"Open the whole link that `sandstate preview` printed, with cookies allowed. A program can send the token in the header " + tokenHeader + "."}
	errBadLink = page{http.StatusForbidden, "This link has expired, has been revoked or is incomplete.",
		"`sandstate preview NAME PORT` makes a new one."}
	errOtherPreview = page{http.StatusForbidden, "This token is for another sandbox or port.",
		"Open the link just as `sandstate preview` printed it."}
	errCrossOrigin = page{http.StatusForbidden, "Another origin's page cannot use this preview's cookie.",
		"Open the preview in a tab of its own, or add its token to the request."}
	errUnchecked = page{http.StatusServiceUnavailable, "The link cannot be checked just now.",
		"Try again shortly. `sandstate doctor` and `sandstate get NAME` show what is wrong."}
)

func sharedOrigin(origin string) error {
	return page{http.StatusMisdirectedRequest, "A browser has to open this preview at " + origin + ".",
		"If that is the address you opened, the proxy in front of the gateway must pass on the Host header."}
}

// dialError is a failure to reach a guest's server at all.
type dialError struct{ error }

func pageFor(ctx context.Context, err error) page {
	for _, err := range []error{context.Cause(ctx), err} {
		if p, ok := errors.AsType[page](err); ok {
			return p
		}
	}
	dial, undialled := errors.AsType[dialError](err)
	switch {
	case !undialled:
		return page{http.StatusBadGateway, "The sandbox's server gave no HTTP response.",
			fmt.Sprintf("Reload the page, and check that the server speaks plain HTTP. The cause: %.300q", err)}
	case schemas.CodeOf(dial.error) == schemas.CodeNotFound:
		return page{http.StatusBadGateway, fmt.Sprintf("Nothing listens on port %d of the sandbox.", visitOf(ctx).preview.Port),
			"Start the server there, and reload the page. With `sandstate exec -d --restart` it also comes back after a cold boot."}
	}
	return page{http.StatusServiceUnavailable, "The sandbox cannot be reached.", fmt.Sprintf("Try again shortly. The cause: %.300q", dial.error)}
}

// refuse writes plain text, in which nobody's words can become markup.
func (h *handler) refuse(w http.ResponseWriter, r *http.Request, err error) {
	p := pageFor(r.Context(), err)
	h.logger.Debug("refused a request", "host", r.Host, "status", p.status, "error", err)
	w.Header().Set("Cache-Control", "no-store")
	if p.status == http.StatusUnauthorized {
		w.Header().Set("WWW-Authenticate", tokenHeader)
	}
	http.Error(w, p.title+"\n"+p.advice, p.status)
}
