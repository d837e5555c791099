package runner

import (
	"context"
	"time"

	"github.com/sandstate/sandstate/schemas"
)

// queue is the runs of one workflow.
type queue struct{ namespace, workflow string }

// offers holds the runs that are ready, with when each was last offered.
type offers struct {
	ready map[queue]map[string]time.Time
	// added is closed and dropped when one is added.
	added chan struct{}
}

func (o *offers) add(q queue, name string) {
	if o.ready == nil {
		o.ready = map[queue]map[string]time.Time{}
	}
	if o.ready[q] == nil {
		o.ready[q] = map[string]time.Time{}
	}
	if o.ready[q][name] = (time.Time{}); o.added != nil {
		close(o.added)
		o.added = nil
	}
}

func (o *offers) withdraw(q queue, name string) {
	if delete(o.ready[q], name); len(o.ready[q]) == 0 {
		delete(o.ready, q)
	}
}

// take returns the runs to offer now, and a channel that is closed when there may be more.
func (o *offers) take(namespace string, req *schemas.PollRequest) ([]schemas.Offered, <-chan struct{}) {
	found, now := []schemas.Offered{}, time.Now()
	// No workflow is always served last.
	for i, first := 0, int(now.UnixMicro()%int64(len(req.Workflows))); i < len(req.Workflows); i++ {
		workflow := req.Workflows[(first+i)%len(req.Workflows)]
		ready := o.ready[queue{namespace, workflow}]
		for name, offered := range ready {
			if len(found) == req.Limit {
				break
			} else if now.Sub(offered) > offerAgain {
				found, ready[name] = append(found, schemas.Offered{Name: name, Workflow: workflow}), now
			}
		}
	}
	if o.added == nil {
		o.added = make(chan struct{})
	}
	return found, o.added
}

// Poll returns runs that are ready as soon as there are any, or none after the wait.
func (c *Clock) Poll(ctx context.Context, namespace string, req *schemas.PollRequest) (schemas.Offer, error) {
	end := time.NewTimer(min(time.Duration(req.Wait), maxWait))
	defer end.Stop()
	for {
		c.mu.Lock()
		found, added := c.offers.take(namespace, req)
		c.mu.Unlock()
		if len(found) > 0 {
			return schemas.Offer{Runs: found}, nil
		}
		select {
		case <-added:
			continue
		case <-time.After(offerAgain):
			continue
		case <-ctx.Done():
		case <-c.ctx.Done():
		case <-end.C:
		}
		return schemas.Offer{Runs: found}, ctx.Err()
	}
}
