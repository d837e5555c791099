package oci

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"time"
)

// maxSilence allows for a mirror that fetches a large layer before it answers.
const maxSilence = 5 * time.Minute

// impatient gives up on a server that sends nothing for so long. A download that
// moves may take any time.
type impatient struct {
	http.RoundTripper
	silence time.Duration
}

func (i impatient) RoundTrip(req *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancelCause(req.Context())
	body := &watchedBody{silence: i.silence, cancel: cancel, timer: time.AfterFunc(i.silence, func() {
		cancel(fmt.Errorf("the registry sent nothing for %v: %w", i.silence, os.ErrDeadlineExceeded))
	})}
	defer body.timer.Stop()
	reply, err := i.RoundTripper.RoundTrip(req.WithContext(ctx))
	if body.ctx = ctx; err != nil {
		defer cancel(nil)
		return nil, body.explain(err)
	}
	body.ReadCloser, reply.Body = reply.Body, body
	return reply, nil
}

// watchedBody runs its timer only during a read.
type watchedBody struct {
	io.ReadCloser
	ctx     context.Context
	cancel  context.CancelCauseFunc
	silence time.Duration
	timer   *time.Timer
}

func (b *watchedBody) Read(p []byte) (int, error) {
	b.timer.Reset(b.silence)
	defer b.timer.Stop()
	n, err := b.ReadCloser.Read(p)
	return n, b.explain(err)
}

// explain is for HTTP/2, whose errors do not say why a request was cancelled.
func (b *watchedBody) explain(err error) error {
	if err != nil && b.ctx.Err() != nil {
		return context.Cause(b.ctx)
	}
	return err
}

func (b *watchedBody) Close() error {
	defer b.cancel(nil)
	return b.ReadCloser.Close()
}
