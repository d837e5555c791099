package hostagent

import (
	"fmt"

	"github.com/sandstate/sandstate/internal/monitor"
)

func (a *agent) health() error {
	if l := a.serving.Load(); l == nil || !l.Valid() || l.Context().Err() != nil {
		return fmt.Errorf("host %s has no valid lease", a.Name)
	}
	return nil
}

func (a *agent) figures() monitor.Host {
	stats := a.store.Stats()
	figures := monitor.Host{Memory: int64(a.Memory), FetchedBytes: stats.FetchedBytes, StoredBytes: stats.StoredBytes, CachedBytes: stats.CachedBytes}
	if l := a.serving.Load(); l != nil {
		host := l.Host()
		figures.Sandboxes, figures.MemoryUsed = host.Sandboxes, int64(host.MemoryUsed)
	}
	return figures
}
