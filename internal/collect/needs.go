package collect

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/internal/attach"
	"github.com/sandstate/sandstate/internal/image"
	"github.com/sandstate/sandstate/internal/run"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/internal/table"
	"github.com/sandstate/sandstate/internal/volume"
	"github.com/sandstate/sandstate/objectstore"
)

// Needs is what one prefix of the log needs of the object store.
type Needs struct {
	// Through is the prefix's last stream sequence, and At is when it ended, by the server's clock.
	Through uint64
	At      time.Time
	Objects map[string]bool
	// Damage describes each aggregate of which Objects may not have all.
	Damage []string
}

// NewSurveyor returns a function that reads what the log needs now, and changes nothing.
// Each call reads only what has changed since the last.
func NewSurveyor(js jetstream.JetStream, store *objectstore.Store) (survey func(context.Context) (Needs, error), done func()) {
	c := &Collector{
		JS: js, Logs: &attach.Logs{Sandboxes: events.NewLog(js, sandbox.Apply), Volumes: events.NewLog(js, volume.Apply), Store: store},
		Images: events.NewLog(js, image.Apply), Runs: events.NewLog(js, run.Apply),
		Tables: table.New(table.Config{Log: events.NewLog(js, table.Apply), Store: store, Logger: slog.Default()}),
	}
	return func(ctx context.Context) (Needs, error) {
		p, err := c.survey(ctx)
		needs := Needs{Through: p.end, At: p.now, Objects: p.needed()}
		for address, e := range p.entries {
			if e.damage != nil {
				needs.Damage = append(needs.Damage, e.describeDamage(address).Error())
			}
		}
		slices.Sort(needs.Damage)
		return needs, err
	}, c.Tables.Close
}
