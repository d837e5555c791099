package guest

import (
	"context"
	"net"
	"net/http"
	"syscall"
	"time"

	"github.com/sandstate/sandstate/internal/guest/mount"
	"github.com/sandstate/sandstate/internal/guestproto"
)

// outside is the part through which a guest reaches its stores and drives.
func (a *Agent) outside() part {
	a.drives = &mount.Drives{Spool: "/", Call: func(c guestproto.DriveCall) guestproto.DriveReply {
		if answer, _ := a.relay.Call(context.Background(), guestproto.Call{Drive: &c}); answer.Drive != nil {
			return *answer.Drive
		}
		return guestproto.DriveReply{Errno: uint32(syscall.EIO)}
	}}
	return part{
		methods: map[guestproto.Method]method{guestproto.MethodExchange: blocking(a.relay.Exchange)},
		init: func(req guestproto.Init) error {
			if len(req.Drives) > 0 {
				a.procs.UseLauncher()
			}
			if system, able := a.system.(interface{ Disk(n int) string }); able && req.Window > 0 {
				a.drives.UseWindow(func() string { return system.Disk(req.Window) })
			}
			return a.drives.Set(req.Drives, req.Epoch)
		},
	}
}

// ServeLocal answers the guest's own programs until l fails.
func (a *Agent) ServeLocal(l net.Listener) error {
	server := &http.Server{Handler: a.relay.Handler(), MaxHeaderBytes: 16 << 10, IdleTimeout: time.Minute}
	return server.Serve(l)
}

// start gives every command the drives as they are now.
func (a *Agent) start(spec guestproto.Spec) error {
	a.drives.Refresh()
	return a.procs.Start(spec)
}

// sync takes along what has been written to drives, so that a snapshot's disks lack none of it.
func (a *Agent) sync(guestproto.Empty) (guestproto.Survey, error) {
	a.drives.Flush()
	return a.system.Sync()
}
