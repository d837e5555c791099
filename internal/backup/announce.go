package backup

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/internal/failpoint"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/internal/streams"
	"github.com/sandstate/sandstate/schemas"
)

const actor = "sandstate restore"

// announce tells each namespace of the restore, and then each sandbox. A second call
// adds only what the first has left out.
func announce(ctx context.Context, js jetstream.JetStream, m Manifest) error {
	counts, err := streams.Leader{JS: js, Stream: schemas.LogStream, Patience: patience}.Counts(ctx, streams.LogPrefix+">")
	if err != nil {
		return err
	}
	namespaces, sandboxes := map[string]bool{}, []schemas.Address{}
	for subject := range counts {
		if address, err := schemas.ParseAddress(strings.TrimPrefix(subject, streams.LogPrefix)); err == nil {
			if namespaces[address.Namespace] = true; address.Kind == schemas.KindSandbox {
				sandboxes = append(sandboxes, address)
			}
		}
	}
	if err := each(slices.Collect(maps.Keys(namespaces)), func(name string) error { return tellNamespace(ctx, js, name, m) }); err != nil {
		return err
	}
	return each(sandboxes, func(address schemas.Address) error { return tellSandbox(ctx, js, address, m) })
}

// each passes over damage, which is for `repair`.
func each[T any](items []T, do func(T) error) error {
	var g errgroup.Group
	g.SetLimit(16)
	for _, item := range items {
		g.Go(func() error {
			if err := do(item); schemas.CodeOf(err) != schemas.CodeCorrupt {
				return err
			}
			return nil
		})
	}
	return g.Wait()
}

// lastBackup folds a namespace's restores into the id of the newest.
func lastBackup(_ string, e events.Event) (string, error) { return e.RequestID, nil }

func tellNamespace(ctx context.Context, js jetstream.JetStream, namespace string, m Manifest) error {
	log := events.NewLog(js, lastBackup)
	v, err := log.Load(ctx, schemas.Address{Namespace: namespace, Kind: schemas.KindBackup, Name: schemas.BackupName})
	if err != nil || v.State == m.ID {
		return err
	}
	e := events.Event{Type: schemas.EventRestored, RequestID: m.ID, Actor: actor}
	if e.Data, err = json.Marshal(schemas.BackupEvent{Backup: m.ID, TakenAt: m.TakenAt}); err == nil {
		_, err = log.Append(ctx, v, e)
		failpoint.Count("restore-announced")
	}
	return err
}

func tellSandbox(ctx context.Context, js jetstream.JetStream, address schemas.Address, m Manifest) error {
	log := events.NewLog(js, sandbox.Apply)
	v, err := log.Load(ctx, address)
	if err != nil || !v.State.Exists() {
		return err
	}
	last, _, err := log.Read(ctx, address, v.Sequence()-1, 1)
	for done := len(last) > 0 && last[0].RequestID == m.ID && last[0].Type == schemas.EventRestored; err == nil && !done; {
		change := v.State.Restore(m.TakenAt)
		var e events.Event
		if e, err = change.Event(sandbox.Cause{RequestID: m.ID, Actor: actor}); err == nil {
			v, err = log.Append(ctx, v, e)
			failpoint.Count("restore-announced")
		}
		done = change.Type == schemas.EventRestored
	}
	return err
}
