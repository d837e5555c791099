package relay

import (
	"cmp"
	"encoding/json"
	"io"
	"net/http"

	"github.com/sandstate/sandstate/internal/guestproto"
)

// maxBodies bounds the requests whose bodies are in the agent's memory.
const maxBodies = guestproto.MaxCalls

// Handler returns one that passes each request to the host, which judges it.
func (r *Relay) Handler() http.Handler {
	room := make(chan struct{}, maxBodies)
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		cmd := guestproto.Command{Path: req.URL.Path, Key: cmp.Or(req.Header.Get("Idempotency-Key"), guestproto.Unique())}
		switch {
		case req.Method != http.MethodPost && req.Method != http.MethodGet:
			refuse(w, http.StatusMethodNotAllowed, guestproto.CodeInvalid, "POST a command's JSON to /store/NAME/VERB or /sandbox/VERB")
			return
		case req.URL.RawQuery != "":
			refuse(w, http.StatusBadRequest, guestproto.CodeInvalid, "a command's fields go in its body, as JSON, and not in a query")
			return
		}
		select {
		case room <- struct{}{}:
			defer func() { <-room }()
		case <-req.Context().Done():
			return
		}
		var err error
		if cmd.Body, err = io.ReadAll(io.LimitReader(req.Body, guestproto.MaxCommand+1)); err != nil {
			refuse(w, http.StatusBadRequest, guestproto.CodeInvalid, "the body cannot be read: "+err.Error())
		} else if len(cmd.Body) > guestproto.MaxCommand {
			refuse(w, http.StatusRequestEntityTooLarge, guestproto.CodeTooLarge, "a command is at most 768KiB: send a large value in pieces")
		} else if answer, err := r.Call(req.Context(), guestproto.Call{Command: &cmd}); err == nil && answer.Reply != nil {
			w.WriteHeader(answer.Reply.Status)
			_, _ = w.Write(answer.Reply.Body)
		}
	})
}

func refuse(w http.ResponseWriter, status int, code guestproto.Code, message string) {
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(map[string]any{"error": map[string]any{"code": code, "message": message}})
}
