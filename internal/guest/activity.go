package guest

import (
	"github.com/sandstate/sandstate/internal/guest/activity"
	"github.com/sandstate/sandstate/internal/guestproto"
)

func (a *Agent) activity() part {
	var listeners activity.Listeners
	return part{methods: map[guestproto.Method]method{
		guestproto.MethodLoad: query(func(guestproto.Empty) (guestproto.Load, error) { return activity.Load() }),
		guestproto.MethodListeners: query(func(guestproto.Empty) (found guestproto.Listeners, err error) {
			sessions, err := listeners.Sessions()
			for _, p := range a.procs.List() {
				if !p.Exited && sessions[p.PID] {
					found.IDs = append(found.IDs, p.ID)
				}
			}
			return found, err
		}),
	}}
}
