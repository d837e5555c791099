package doctor

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/internal/lease"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/internal/streams"
	"github.com/sandstate/sandstate/schemas"
)

const (
	checkUpgrade = "upgrade"
	// maxNamed is how many sandboxes a line of text names.
	maxNamed = 20
)

// checkPaused lists the paused sandboxes by the snapshot format that their memory needs.
func checkPaused(ctx context.Context, js jetstream.JetStream) []Finding {
	paused, err := pausedOn(ctx, js)
	var hosts []schemas.Host
	if err == nil {
		hosts, err = lease.List(ctx, js)
	}
	if err != nil {
		return []Finding{{Check: checkUpgrade, Status: Unknown, Detail: "the sandboxes could not be read: " + err.Error(), Remedy: "run doctor again once NATS answers"}}
	}
	if len(paused) == 0 {
		return []Finding{ok(checkUpgrade, "no sandbox is paused, so a VMM's upgrade would strand none")}
	}
	var found []Finding
	for _, saved := range slices.SortedFunc(maps.Keys(paused), func(a, b schemas.Platform) int { return cmp.Compare(fmt.Sprint(a), fmt.Sprint(b)) }) {
		found = append(found, judgePaused(saved, paused[saved], hosts))
	}
	return found
}

func judgePaused(saved schemas.Platform, names []string, hosts []schemas.Host) Finding {
	var loaders []string
	for _, h := range hosts {
		if h.State == schemas.HostAlive && sandbox.Loads(h.Platform, saved) {
			loaders = append(loaders, h.Name)
		}
	}
	slices.Sort(names)
	list := strings.Join(names[:min(len(names), maxNamed)], ", ")
	if len(names) > maxNamed {
		list += fmt.Sprintf(" and %d more, which --json lists", len(names)-maxNamed)
	}
	format := fmt.Sprintf("%s's format %s (%s, %s, cpu %s)", saved.VMM, saved.Format, saved.Arch, saved.Accel, saved.CPU)
	f := Finding{
		Check: checkUpgrade, Status: Warning, Sandboxes: names,
		Detail: fmt.Sprintf("no running host loads %s, so these are stranded: %s", format, list),
		Remedy: "start a host with that VMM, or give up their processes with `sandstate stop` or `resume --cold`",
	}
	if len(loaders) > 0 {
		f.Status, f.Remedy = OK, ""
		f.Detail = fmt.Sprintf("upgrading %s away from %s would strand these paused sandboxes: %s", strings.Join(loaders, ", "), format, list)
	}
	return f
}

// pausedOn reads the log, so it needs neither a host nor a projector.
func pausedOn(ctx context.Context, js jetstream.JetStream) (map[schemas.Platform][]string, error) {
	all := schemas.Address{Namespace: "*", Kind: schemas.KindSandbox, Name: "*"}
	counts, err := streams.Leader{JS: js, Stream: schemas.LogStream, Patience: patience}.Counts(ctx, all.LogSubject())
	if err != nil {
		return nil, err
	}
	var mu sync.Mutex
	paused, log := map[schemas.Platform][]string{}, events.NewLog(js, sandbox.Apply)
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(16)
	for subject := range counts {
		address, _ := schemas.ParseAddress(strings.TrimPrefix(subject, streams.LogPrefix)) // the filter has three tokens
		g.Go(func() error {
			v, err := log.Load(ctx, address)
			if schemas.CodeOf(err) == schemas.CodeUnavailable {
				return err
			}
			mu.Lock()
			defer mu.Unlock()
			if saved := v.State.Snapshot.Platform; v.State.Status == schemas.StatePaused {
				saved.Version = ""
				paused[saved] = append(paused[saved], address.Key())
			}
			return nil
		})
	}
	return paused, g.Wait()
}
