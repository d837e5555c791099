package guest

import "github.com/sandstate/sandstate/internal/guestproto"

func (a *Agent) terminals() part {
	return part{methods: map[guestproto.Method]method{guestproto.MethodResize: action(a.procs.Resize)}}
}
