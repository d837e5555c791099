package bucket

import (
	"context"
	"encoding/json"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

const (
	abortTimeout = 2 * time.Second
	sweepEvery   = time.Second
	// maxLitter bounds the failed uploads that are remembered. The rest are
	// left to garbage collection.
	maxLitter = 1024
)

// litter is what a failed upload may have stored.
type litter struct {
	bucket   Bucket
	subjects []string // metadata first, so that nothing listed lacks chunks
}

// Abort frees what the upload stored: at once if JetStream answers, otherwise
// in the background when it does. Send and Wait must have returned.
func (u *Upload) Abort(ctx context.Context) {
	if u.newest == nil {
		return
	}
	l := litter{bucket: u.bucket}
	if u.id != "" {
		l.subjects = append(l.subjects, u.bucket.metaSubject(u.id))
	}
	l.subjects = append(l.subjects, u.bucket.chunkSubject(u.nuid))

	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), abortTimeout)
	defer cancel()
	// A purge can overtake messages that the server has not yet looked at.
	if !u.newest.answered && u.client.connected() == nil {
		_, _ = u.await(ctx, u.newest, abortTimeout/2)
	}
	if u.client.purge(ctx, l) != nil || !u.newest.answered {
		u.client.remember(l)
	}
}

func (c *Client) purge(ctx context.Context, l litter) error {
	for _, subject := range l.subjects {
		reply, err := c.request(ctx, "STREAM.PURGE."+l.bucket.stream(),
			jetstream.StreamPurgeRequest{Subject: subject}, requestTimeout)
		if err != nil {
			return err
		}
		var r struct {
			Error *jetstream.APIError `json:"error"`
		}
		if err := json.Unmarshal(reply.Data, &r); err != nil {
			return classify(err)
		}
		if r.Error != nil && r.Error.ErrorCode != codeNoStream {
			return classify(r.Error)
		}
	}
	return nil
}

func (c *Client) remember(l litter) {
	select {
	case c.litter <- l:
	default:
	}
}

// sweep purges remembered uploads until ctx ends.
func (c *Client) sweep(ctx context.Context) {
	tick := time.NewTicker(sweepEvery)
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		}
		for range len(c.litter) {
			if l := <-c.litter; c.purge(ctx, l) != nil {
				c.remember(l)
				break
			}
		}
	}
}
