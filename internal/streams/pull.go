package streams

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sandstate/sandstate/internal/wait"
)

// unheardPause is the time between pulls from a consumer that the server has not heard of.
const unheardPause = 10 * time.Millisecond

// puller keeps a consumer's messages coming. The library's Messages iterator will not do. It
// waits for ever after a pull that found no consumer. And its buffer has no room for the
// status that ends each pull, so it drops messages when the reader is slow.
type puller struct {
	consumer jetstream.Consumer
	messages chan jetstream.Msg
	failed   chan error
	stop     func() // nil while it is not pulling
}

func (p *puller) start() error {
	messages, failed, stopped := make(chan jetstream.Msg), make(chan error, 1), make(chan struct{})
	pulling, err := p.consumer.Consume(func(msg jetstream.Msg) {
		select {
		case messages <- msg:
		case <-stopped:
		}
	}, jetstream.PullMaxMessagesWithBytesLimit(2*tailMessages, 4*tailBytes), jetstream.ConsumeErrHandler(func(_ jetstream.ConsumeContext, err error) {
		select {
		case failed <- err:
		default:
		}
	}))
	if err != nil {
		return err
	}
	p.messages, p.failed, p.stop = messages, failed, func() {
		close(stopped)
		pulling.Stop()
	}
	return nil
}

// next waits for a message until ctx ends.
func (p *puller) next(ctx context.Context) (jetstream.Msg, error) {
	for {
		if p.stop == nil {
			if err := p.start(); err != nil {
				return nil, err
			}
		}
		select {
		case msg := <-p.messages:
			return msg, nil
		case <-ctx.Done():
			return nil, ctx.Err()
		case err := <-p.failed:
			// Other servers hear of a new consumer a little after its maker does.
			if !errors.Is(err, nats.ErrNoResponders) {
				return nil, err
			}
		}
		p.close()
		if !wait.For(ctx, unheardPause) {
			return nil, ctx.Err()
		}
	}
}

func (p *puller) close() {
	if p.stop != nil {
		p.stop()
		p.stop = nil
	}
}
