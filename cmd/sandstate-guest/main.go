// Command sandstate-guest is PID 1 of every sandbox. It is the /init of the
// guest's initramfs, and refuses to run anywhere else. Under other names it is the
// tools that examine disks, the launcher of commands, and the guest's own `sandstate`.
package main

import (
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"

	"github.com/sandstate/sandstate/internal/guest"
	"github.com/sandstate/sandstate/internal/guest/inside"
	"github.com/sandstate/sandstate/internal/guest/pid1"
	"github.com/sandstate/sandstate/internal/guest/proc"
	"github.com/sandstate/sandstate/internal/guestproto"
)

func main() {
	proc.RunLauncher()
	pid1.RunTool()
	if filepath.Base(os.Args[0]) == "sandstate" {
		os.Exit(inside.Main(os.Args[1:], guestproto.Socket))
	}
	// Every thread and its caches are pages that a snapshot stores, and the
	// memory belongs to the sandbox's commands.
	runtime.GOMAXPROCS(min(2, runtime.NumCPU()))
	debug.SetMemoryLimit(48 << 20)
	pid1.Fail(run())
}

func run() error {
	machine, err := pid1.Boot()
	if err != nil {
		return err
	}
	agent := guest.New(machine, pid1.Home)
	machine.ServeLocal(agent.ServeLocal)
	return machine.ServeHost(agent.Serve)
}
