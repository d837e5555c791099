package service

import (
	"context"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/nats-io/nats.go"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/schemas"
)

const (
	maxViews = 256
	// recheck is how long a replay is trusted before the log is checked again.
	recheck = time.Minute
)

type view = events.View[sandbox.State]

// views saves replaying a log for every command. It never saves asking the
// leader for the newest event.
type views struct {
	log   *events.Log[sandbox.State]
	conn  *nats.Conn
	cache *lru.Cache[schemas.Address, cachedView]
}

type cachedView struct {
	view
	loaded time.Time
	// reconnects dates the view, since a server's store may change while it is down.
	reconnects uint64
}

func newViews(log *events.Log[sandbox.State], conn *nats.Conn) *views {
	cache, _ := lru.New[schemas.Address, cachedView](maxViews) // fails only for a size below one
	return &views{log: log, conn: conn, cache: cache}
}

// fresh returns the newest view.
func (vs *views) fresh(ctx context.Context, address schemas.Address) (view, error) {
	cached, ok := vs.cache.Get(address)
	if !ok || time.Since(cached.loaded) > recheck || cached.reconnects != vs.conn.Stats().Reconnects {
		return vs.load(ctx, address)
	}
	v, err := vs.log.Refresh(ctx, cached.view)
	if schemas.CodeOf(err) == schemas.CodeCorrupt {
		return vs.load(ctx, address) // so that every host gives the same verdict
	} else if err == nil && v.Sequence() != cached.Sequence() {
		cached.view = v
		vs.cache.Add(address, cached)
	}
	return v, err
}

// load is like fresh, and always checks the log from its last fold on.
func (vs *views) load(ctx context.Context, address schemas.Address) (v view, err error) {
	cached := cachedView{loaded: time.Now(), reconnects: vs.conn.Stats().Reconnects}
	if cached.view, err = vs.log.Load(ctx, address); err != nil {
		vs.cache.Remove(address)
	} else {
		vs.cache.Add(address, cached)
	}
	return cached.view, err
}
