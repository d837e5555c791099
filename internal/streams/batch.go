package streams

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/nats-io/nats.go/jetstream"
)

// Batch returns up to a few MiB of the messages on subject from sequence on,
// in one round trip. It alone asks any replica, so the result may be stale or
// have holes: the caller must be able to tell.
func (l Leader) Batch(ctx context.Context, subject string, sequence uint64) ([]*Message, error) {
	ctx, cancel := context.WithTimeout(ctx, attempt)
	defer cancel()
	nc := l.JS.Conn()
	inbox, err := nc.SubscribeSync(nc.NewInbox())
	if err != nil {
		return nil, l.Classify(err)
	}
	defer func() { _ = inbox.Unsubscribe() }()
	query := fmt.Appendf(nil, `{"seq":%d,"next_by_subj":%q,"batch":512,"max_bytes":%d}`, max(sequence, 1), subject, 2<<20)
	if err := nc.PublishRequest(jetstream.DefaultAPIPrefix+"DIRECT.GET."+l.Stream, inbox.Subject, query); err != nil {
		return nil, l.Classify(err)
	}
	var batch []*Message
	for {
		msg, err := inbox.NextMsgWithContext(ctx)
		if err != nil {
			return nil, l.Classify(err)
		}
		n, err := strconv.ParseUint(msg.Header.Get(jetstream.SequenceHeader), 10, 64)
		if err != nil || msg.Header.Get("Status") != "" {
			return batch, nil // a status ends the batch
		}
		batch = append(batch, &Message{Subject: msg.Header.Get(jetstream.SubjectHeader), Sequence: n, Header: msg.Header, Data: msg.Data})
	}
}

// Scan visits the messages up to and including the given sequence, in order.
// Like Batch it may pass over those that one replica has lost.
func (l Leader) Scan(ctx context.Context, through uint64, visit func(*Message)) error {
	return l.ScanPages(ctx, through, func(page []*Message) {
		for _, m := range page {
			visit(m)
		}
	})
}

// ScanPages is Scan, a page at a time.
func (l Leader) ScanPages(ctx context.Context, through uint64, visit func([]*Message)) error {
	for next := uint64(1); next <= through; {
		batch, err := l.Page(ctx, ">", next, through)
		if len(batch) == 0 {
			return err
		}
		next = batch[len(batch)-1].Sequence + 1
		visit(batch)
	}
	return nil
}

// Page is a Batch that ends at the sequence through, and is empty only on the leader's word.
func (l Leader) Page(ctx context.Context, subject string, from, through uint64) ([]*Message, error) {
	batch, err := l.Batch(ctx, subject, from)
	if err != nil || len(batch) == 0 {
		m, err := l.Next(ctx, subject, from)
		if m == nil {
			return nil, err
		}
		batch = []*Message{m}
	}
	return slices.DeleteFunc(batch, func(m *Message) bool { return m.Sequence > through }), nil
}
