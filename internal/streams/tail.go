package streams

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sandstate/sandstate/internal/wait"
)

const (
	// tailIdle is how long Tail.Next waits for a message.
	tailIdle = time.Second
	// A batch ends once it has this many messages, or this many bytes.
	tailMessages = 256
	tailBytes    = 4 << 20
)

// Tail follows a stream from which nothing is deleted. Its consumer may sit on
// any replica, so the leader is asked for whatever that passes over, and a message is
// held back until the leader can be asked about it. After an error a Tail is of no
// more use: close it and open another.
type Tail struct {
	// Gather is the least time from one batch to the next, unless that is full. So a busy
	// stream comes in larger batches, and a message after a quiet time still comes at once.
	Gather time.Duration
	gave   time.Time
	// Holes counts the sequences passed over that the leader cannot read either.
	Holes uint64

	leader   Leader
	consumer jetstream.Consumer
	messages puller
	position uint64
	overdue  bool // the leader had more when the consumer was last idle
	// led is the leader's last sequence when it was last asked, and alone that it had no replicas.
	led   uint64
	alone bool
}

// Tail starts following the stream after the given sequence.
func (l Leader) Tail(ctx context.Context, after uint64) (*Tail, error) {
	consumer, err := l.consume(ctx, after+1)
	if err != nil {
		return nil, err
	}
	return &Tail{leader: l, consumer: consumer, messages: puller{consumer: consumer}, position: after}, nil
}

// Next returns the messages that follow, or none if a second passes first.
func (t *Tail) Next(ctx context.Context) ([]*Message, error) {
	wait, cancel := context.WithTimeout(ctx, tailIdle)
	defer cancel()
	gathering, stop := context.WithDeadline(wait, t.gave.Add(t.Gather))
	defer stop()
	var batch []*Message
	for size := 0; len(batch) < tailMessages && size < tailBytes; {
		msg, err := t.messages.next(wait)
		if errors.Is(err, context.DeadlineExceeded) {
			break
		} else if err != nil {
			return nil, t.leader.Classify(err)
		}
		meta, err := msg.Metadata()
		if err != nil {
			return nil, t.leader.Classify(err)
		}
		if batch, err = t.fill(ctx, batch, meta.Sequence.Stream-1); err != nil {
			return nil, err
		}
		if meta.Sequence.Stream > t.position {
			t.position, size = meta.Sequence.Stream, size+len(msg.Data())
			batch = append(batch, &Message{Subject: msg.Subject(), Sequence: t.position, Header: msg.Headers(), Data: msg.Data()})
		}
		if meta.NumPending == 0 {
			if wait = gathering; wait.Err() != nil {
				break
			}
		}
	}
	if len(batch) == 0 {
		return nil, t.checkIdle(ctx)
	}
	if err := t.awaitLeader(ctx, t.position); err != nil {
		return nil, err
	}
	t.overdue, t.gave = false, time.Now()
	return batch, nil
}

// awaitLeader returns once the leader's own store has a sequence. A follower can write a
// committed message first. Whoever that prompted to read from the leader would find
// nothing new, and would not be prompted again.
func (t *Tail) awaitLeader(ctx context.Context, sequence uint64) error {
	for pause, began := time.Duration(0), time.Now(); !t.alone && t.led < sequence; pause = 2*pause + time.Millisecond {
		if time.Since(began) > attempt || !wait.For(ctx, pause) {
			return t.leader.Classify(errors.New("its leader is behind a replica"))
		}
		if err := t.askLeader(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (t *Tail) askLeader(ctx context.Context) error {
	info, err := t.leader.Info(ctx)
	if err == nil {
		t.led, t.alone = info.State.LastSeq, info.Config.Replicas <= 1
	}
	return err
}

// fill adds the leader's messages up to and including the given sequence.
func (t *Tail) fill(ctx context.Context, batch []*Message, through uint64) ([]*Message, error) {
	for t.position < through {
		if err := t.awaitLeader(ctx, through); err != nil {
			return nil, err
		}
		m, err := t.leader.Next(ctx, ">", t.position+1)
		if err != nil {
			return nil, err
		}
		if m == nil || m.Sequence > through {
			t.Holes, t.position = t.Holes+through-t.position, through
			break
		}
		t.Holes, t.position = t.Holes+m.Sequence-t.position-1, m.Sequence
		batch = append(batch, m)
	}
	return batch, nil
}

// checkIdle tells a quiet stream from a consumer that is lost or stuck.
func (t *Tail) checkIdle(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, attempt)
	defer cancel()
	if _, err := t.consumer.Info(ctx); err != nil {
		return t.leader.Classify(err)
	}
	if err := t.askLeader(ctx); err != nil {
		return err
	}
	if t.led <= t.position || !t.overdue {
		t.overdue = t.led > t.position
		return nil
	}
	m, err := t.leader.Next(ctx, ">", t.position+1)
	if err != nil {
		return err
	}
	if m != nil {
		return t.leader.Classify(errors.New("its consumer has stalled"))
	}
	t.Holes, t.position, t.overdue = t.Holes+t.led-t.position, t.led, false
	return nil
}

// Position is the last sequence that has been returned or passed over.
func (t *Tail) Position() uint64 { return t.position }

// Close ends the consumer.
func (t *Tail) Close(ctx context.Context) {
	t.messages.close()
	t.leader.dismiss(ctx, t.consumer)
}
