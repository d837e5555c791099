package service

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/internal/keys"
	"github.com/sandstate/sandstate/internal/owner"
	"github.com/sandstate/sandstate/internal/wait"
	"github.com/sandstate/sandstate/schemas"
)

// worker chooses among hosts as every other host would: the preferred
// incarnation, or else by the address. No safety rests on their agreeing.
func worker(hosts []schemas.Host, address schemas.Address, preferred string) (schemas.Host, bool) {
	hosts = slices.DeleteFunc(slices.Clone(hosts), func(h schemas.Host) bool { return h.State != schemas.HostAlive })
	if len(hosts) == 0 {
		return schemas.Host{}, false
	}
	rank := func(h schemas.Host) string {
		if h.Incarnation == preferred {
			return ""
		}
		return hash([]byte(address.String() + h.Incarnation))
	}
	return slices.MinFunc(hosts, func(a, b schemas.Host) int { return cmp.Compare(rank(a), rank(b)) }), true
}

// gather sends c to the host that is chosen by an address, unless that is this one.
// Nothing waits for the lease of a host that is plainly gone.
func (n *Node) gather(ctx context.Context, c *command, by schemas.Address) (reply any, sent bool, err error) {
	if host, ok := worker(n.Lease.Peers.Hosts(), by, ""); ok && !c.forwarded && host.Incarnation != n.self.Incarnation {
		reply, err = n.forward(ctx, host, c)
		_, absent := errors.AsType[absentError](err)
		return reply, !absent, err
	}
	return nil, false, nil
}

// once does long work that needs no claim. A client repeats a command until it
// is answered, so the copies all go to one of hosts and share an outcome there.
func (n *Node) once(ctx context.Context, c *command, hosts []schemas.Host, preferred string, work func(context.Context) (any, error)) (any, error) {
	if host, ok := worker(hosts, c.address, preferred); ok && !c.forwarded && host.Incarnation != n.self.Incarnation {
		return n.forward(ctx, host, c)
	}
	return n.join(ctx, c.address.String()+" work "+c.verb+" "+cmp.Or(c.key, c.requestID)+" "+hash(c.body), work)
}

// join runs work, or waits for the run that has the same name. The run ends only
// with the node.
func (n *Node) join(ctx context.Context, name string, work func(context.Context) (any, error)) (any, error) {
	flight := n.flights.DoChan(name, func() (_ any, err error) {
		defer n.contain(&err)
		return work(n.ctx)
	})
	landed := make(chan singleflight.Result, 1)
	n.background.Go(func() { landed <- <-flight })
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case outcome := <-landed:
		return outcome.Val, outcome.Err
	}
}

// persist is [Node.route] for what is not a sandbox.
func (n *Node) persist(ctx context.Context, try func() (any, error)) (any, error) {
	for progress, pause := time.Now(), time.Duration(0); ; pause = longer(pause) {
		began := time.Now()
		reply, err := try()
		if !errors.Is(err, owner.ErrMoved) && !errors.Is(err, events.ErrConflict) {
			return reply, err
		}
		if period := n.Lease.Period(); time.Since(began) > period/2 {
			progress = time.Now()
		} else if time.Since(progress) > 3*period+stuckGrace {
			return nil, stuck(err)
		}
		if !wait.For(ctx, pause) {
			return nil, ctx.Err()
		}
	}
}

// firstUse is [attempt.replay] for a volume or an image, whose state has the
// given keys. It returns the view after the event that settled c.
func firstUse[S any](ctx context.Context, log *events.Log[S], used keys.Window, c *command) (then events.View[S], settled bool, err error) {
	use, found := used.Find(c.keyHash())
	if !c.looked {
		c.looked, c.replayed = true, found
	}
	switch {
	case !found:
		return then, false, nil
	case use.Key.Verb != c.verb || use.Key.Digest != c.digest:
		return then, true, c.keyReused(use.Key)
	}
	then, err = log.LoadAt(ctx, c.address, use.Sequence)
	return then, true, again(err)
}
