// Command sandstate-guest is PID 1 of every sandbox. It is the /init of the
// guest's initramfs, and also the tools that examine disks. It refuses to run
// anywhere else.
package main

import (
	"runtime"
	"runtime/debug"

	"github.com/sandstate/sandstate/internal/guest"
	"github.com/sandstate/sandstate/internal/guest/pid1"
)

func main() {
	pid1.RunTool()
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
	return machine.ServeHost(guest.New(machine, pid1.Home).Serve)
}
