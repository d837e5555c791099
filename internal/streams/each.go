package streams

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// Each visits the messages of a stream that allows no direct gets, in order,
// as far as the leader's last at the time of the call. Those that are replaced
// meanwhile may be left out.
func (l Leader) Each(ctx context.Context, visit func(*Message)) error {
	info, err := l.Info(ctx)
	if err != nil || info.State.Msgs == 0 {
		return err
	}
	consumer, err := l.consume(ctx, 1)
	if err != nil {
		return err
	}
	defer l.dismiss(ctx, consumer)
	for next := uint64(1); next <= info.State.LastSeq; {
		batch, err := consumer.FetchNoWait(4 * tailMessages)
		if err != nil {
			return l.Classify(err)
		}
		before := next
		for msg := range batch.Messages() {
			if meta, err := msg.Metadata(); err == nil && meta.Sequence.Stream >= next {
				next = meta.Sequence.Stream + 1
				visit(&Message{Subject: msg.Subject(), Sequence: meta.Sequence.Stream, Header: msg.Headers(), Data: msg.Data()})
			}
		}
		// Other servers hear of a new consumer a little after its maker does.
		if err := cmp.Or(ctx.Err(), batch.Error()); err != nil && !errors.Is(err, nats.ErrNoResponders) {
			return l.Classify(err)
		}
		if next == before { // the consumer's replica lags, or nothing is left
			m, err := l.Next(ctx, ">", next)
			if m == nil {
				return err
			}
			next = m.Sequence + 1
			visit(m)
		}
	}
	return nil
}

// consume makes a consumer that keeps nothing on disk, on any one replica.
func (l Leader) consume(ctx context.Context, from uint64) (jetstream.Consumer, error) {
	ctx, cancel := context.WithTimeout(ctx, attempt)
	defer cancel()
	consumer, err := l.JS.CreateConsumer(ctx, l.Stream, jetstream.ConsumerConfig{
		DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: from,
		AckPolicy: jetstream.AckNonePolicy, Replicas: 1, MemoryStorage: true, InactiveThreshold: time.Minute,
	})
	if err != nil {
		return nil, l.Classify(err)
	}
	return consumer, nil
}

// dismiss deletes a consumer. If it cannot, the server does so in a minute.
func (l Leader) dismiss(ctx context.Context, consumer jetstream.Consumer) {
	if l.JS.Conn().IsConnected() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		_ = l.JS.DeleteConsumer(ctx, l.Stream, consumer.CachedInfo().Name)
	}
}
