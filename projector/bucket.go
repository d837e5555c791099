package projector

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sandstate/sandstate/internal/kvbucket"
	"github.com/sandstate/sandstate/internal/streams"
	"github.com/sandstate/sandstate/schemas"
)

// errNoBucket marks the loss of a bucket, which a projector mends by itself.
var errNoBucket = errors.New("a bucket was deleted")

// bucket is the KV bucket of one kind of aggregate.
type bucket struct {
	name   string
	kind   kind
	stream streams.Leader
}

func newBucket(js jetstream.JetStream, name string, k kind) bucket {
	return bucket{name: name, kind: k, stream: streams.Leader{JS: js, Stream: "KV_" + name}}
}

// ensure makes the bucket again if need be, as safe as the log is. It returns
// the time of its creation, which tells it from any earlier one.
func (b bucket) ensure(ctx context.Context, log streams.Leader) (string, error) {
	info, err := b.stream.Info(ctx)
	if errors.Is(err, streams.ErrNoStream) || (err == nil && info.Config.AllowDirect) {
		if info, err = log.Info(ctx); err == nil {
			ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
			defer cancel()
			info, err = kvbucket.Create(ctx, b.stream.JS, b.name, info.Config.Replicas)
		}
	}
	if err != nil {
		return "", err
	}
	return info.Created.UTC().Format(time.RFC3339Nano), nil
}

func (b bucket) subject(key string) string { return "$KV." + b.name + "." + key }

// checkBuckets refills each bucket that no projector has finished filling
// since it was made, so that one who dies at it leaves the job to the next.
func (p *projector) checkBuckets(ctx context.Context) error {
	for name, b := range p.kinds.buckets {
		created, err := b.ensure(ctx, p.log)
		if err != nil {
			return err
		}
		if p.filled[name] == created && !p.suspect {
			continue
		}
		note := nats.NewMsg(streams.ProgressPrefix + "filled." + b.name)
		noted, err := p.feed.progress.Last(ctx, note.Subject)
		if err != nil {
			return err
		}
		if noted == nil || string(noted.Data) != created || p.suspect {
			p.logger.Info("filling bucket", "bucket", b.name)
			note.Data = []byte(created)
			if err := p.refill(ctx, name, note, noted); err != nil {
				return err
			}
		}
		p.filled[name] = created
	}
	p.suspect = false
	return nil
}

// refill fills the bucket of a kind, and then replaces noted with note.
func (p *projector) refill(ctx context.Context, kind string, note *nats.Msg, noted *streams.Message) error {
	err := rebuild(ctx, p.log, kind, p.kinds.buckets[kind], func(_, _ uint64) {})
	switch {
	case errors.Is(err, streams.ErrNoStream):
		return fmt.Errorf("%w: %w", errNoBucket, err)
	case schemas.CodeOf(err) == schemas.CodeIncompatible:
		p.logger.Error("only a newer projector can finish filling the bucket", "error", err)
		return nil
	case err != nil:
		return err
	}
	if _, err = p.feed.progress.Publish(ctx, note, sequenceOf(noted)); isConflict(err) {
		return nil
	}
	return err
}

func sequenceOf(m *streams.Message) uint64 {
	if m == nil {
		return 0
	}
	return m.Sequence
}

func isConflict(err error) bool {
	_, ok := errors.AsType[*streams.Conflict](err)
	return ok
}
