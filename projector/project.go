package projector

import (
	"context"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/internal/monitor"
	"github.com/sandstate/sandstate/internal/streams"
	"github.com/sandstate/sandstate/schemas"
)

// writers is how many keys are written at once.
const writers = 32

// project brings KV up to the end of batch, with one write for each aggregate,
// and then announces its events. If it cannot get past a message, it still
// does so for those before it.
func (p *projector) project(ctx context.Context, batch []*streams.Message) error {
	newest := map[schemas.Address]view{} // nil if damaged
	var due []announcement
	var stopped error
	for _, m := range batch {
		address, ok := addressOf(m.Subject)
		if !ok {
			p.logger.Error("the log holds a message that is not an event", "subject", m.Subject, "stream_sequence", m.Sequence)
			continue
		}
		v, e, err := p.advance(ctx, address, m)
		if schemas.CodeOf(err) == schemas.CodeCorrupt {
			p.logger.Error("event withheld from the feed", "aggregate", address.String(), "stream_sequence", m.Sequence, "error", err)
			monitor.Withheld.Inc()
			newest[address] = nil
			continue
		}
		if stopped = err; stopped != nil {
			break
		}
		newest[address], due = v, append(due, announcement{e, m.Sequence})
	}
	if err := p.write(ctx, newest); err != nil {
		return err
	}
	if err := p.feed.announce(ctx, due); err != nil {
		return err
	}
	monitor.Projected.Add(float64(len(due)))
	return stopped
}

// advance returns the view after m. Only the leader's copy can prove damage.
func (p *projector) advance(ctx context.Context, address schemas.Address, m *streams.Message) (view, events.Event, error) {
	k := p.kinds.of(address)
	v, ok := p.views.Get(address)
	if !ok {
		v = k.start(address)
	}
	v, e, err := v.step(m)
	if err != nil {
		v, e, err = k.loadPosition(ctx, address, m.Sequence)
	}
	if err != nil {
		p.views.Remove(address)
		return nil, e, err
	}
	p.views.Add(address, v)
	return v, e, nil
}

func (p *projector) write(ctx context.Context, newest map[schemas.Address]view) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(writers)
	for address, v := range newest {
		b, ok := p.kinds.buckets[address.Kind]
		switch {
		case !ok:
		case v == nil:
			group.Go(func() error { return b.mend(ctx, address) })
		default:
			group.Go(func() error { return b.advance(ctx, v) })
		}
	}
	return group.Wait()
}

// addressOf reads a subject of the log. Shared things live in namespaces that
// start with an underscore.
func addressOf(subject string) (schemas.Address, bool) {
	a, err := schemas.ParseAddress(strings.TrimPrefix(subject, streams.LogPrefix))
	for _, token := range []string{strings.TrimPrefix(a.Namespace, "_"), a.Kind, a.Name} {
		if err == nil {
			err = schemas.CheckName("token", token)
		}
	}
	return a, err == nil
}
