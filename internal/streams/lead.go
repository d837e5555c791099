package streams

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"
	"time"
	"weak"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// reign is how long after hearing from a majority a leader is sure to have no successor.
// A follower waits at least 4 s before it calls an election. A leader that is cut off goes
// on answering reads for 10 s or more, so without this check those would be stale.
const reign = 3500 * time.Millisecond

// judgements is how many answers in a row must show a leader out of touch.
const judgements = 3

var errDeposed = errors.New("its leader has lost touch with the other replicas")

// proof says until when the leader that one connection reaches is the only one.
type proof struct {
	until time.Time
	// reconnects dates it, since the next server may be on the other side of a partition.
	reconnects uint64
}

// proofs holds a *sync.Map of proofs by stream, for each live connection.
var proofs sync.Map

func (l Leader) proofs() *sync.Map {
	key := weak.Make(l.JS.Conn())
	held, known := proofs.Load(key)
	if !known {
		if held, known = proofs.LoadOrStore(key, new(sync.Map)); !known {
			runtime.AddCleanup(l.JS.Conn(), func(key weak.Pointer[nats.Conn]) { proofs.Delete(key) }, key)
		}
	}
	return held.(*sync.Map)
}

// confirm precedes a read. It costs a request every second or two.
func (l Leader) confirm(ctx context.Context) error {
	if held, ok := l.proofs().Load(l.Stream); ok {
		if p := held.(proof); time.Now().Before(p.until) && p.reconnects == l.JS.Conn().Stats().Reconnects {
			return nil
		}
	}
	_, err := l.Info(ctx)
	return err
}

// judgedInfo asks for the stream's state. A follower that answers the leader while the reply
// is being made looks in it like one that has never answered, so a doubt is put again.
func (l Leader) judgedInfo(ctx context.Context, query map[string]any) (*jetstream.StreamInfo, error) {
	for try := 1; ; try++ {
		var info jetstream.StreamInfo
		asked, reconnects := time.Now(), l.JS.Conn().Stats().Reconnects
		if err := l.request(ctx, "STREAM.INFO.", query, &info); err != nil {
			return nil, err
		}
		if err := l.judge(info.Cluster, asked, reconnects); !errors.Is(err, errDeposed) || try == judgements {
			return &info, err
		}
	}
}

// judge checks the answer to a request for the stream's state, which was sent at asked.
func (l Leader) judge(c *jetstream.ClusterInfo, asked time.Time, reconnects uint64) error {
	var silence time.Duration
	switch {
	case c != nil && c.RaftGroup != "" && c.Leader == "": // any replica then answers
		return errors.New("it has no leader")
	case c != nil && len(c.Replicas) > 0:
		var heard []time.Duration
		for _, follower := range c.Replicas {
			if follower.Active > 0 {
				heard = append(heard, follower.Active)
			}
		}
		needed := (len(c.Replicas) + 1) / 2
		if slices.Sort(heard); len(heard) < needed || heard[needed-1] >= reign {
			return errDeposed
		}
		silence = heard[needed-1]
	}
	l.proofs().Store(l.Stream, proof{asked.Add(reign - silence), reconnects})
	return nil
}
