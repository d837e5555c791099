package pid1

import (
	"errors"
	"os"

	"github.com/sandstate/sandstate/internal/guest/pid1/tools"
)

// bootTools leaves a machine whose first disk is an initrd in its initramfs,
// with no disk mounted. For any other it returns noRoot.
func bootTools(noRoot error) (*Machine, error) {
	device := findDisk(0)
	if device == "" {
		return nil, noRoot
	}
	if installed, err := tools.Install(device); err != nil || !installed {
		return nil, errors.Join(noRoot, err)
	}
	if err := raiseFileLimit(); err != nil {
		return nil, err
	}
	random, err := os.Open("/dev/urandom")
	return &Machine{random: random, memory: openMemory()}, err
}

// RunTool runs a tool and exits, if the agent of a machine that has no root
// started this process as one. Otherwise it does nothing.
func RunTool() {
	if len(os.Args) > 1 && os.Args[0] == tools.Program && os.Getppid() == 1 && inInitramfs() {
		os.Exit(tools.Main(os.Args[1:], awaitDisk))
	}
}
