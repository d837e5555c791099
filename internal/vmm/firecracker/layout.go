package firecracker

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"

	"github.com/sandstate/sandstate/internal/vmm"
)

// layoutRevision must rise with any change after which earlier saved state would
// not load: the names of the disks and of vsockSocket, the devices or their order.
const layoutRevision = 1

// A snapshot records the paths of its disks and its socket, and cannot be told
// others. So every VMM knows its files by these names, in its working folder.
const (
	apiSocket       = "api.sock"
	vsockSocket     = "guest.sock"
	kernelFile      = "kernel"
	initrdFile      = "initrd"
	memoryFile      = "memory"
	stateFile       = "state"
	savedMemoryFile = "saved-memory"
	savedStateFile  = "saved-state"
)

const guestCID = 3

func diskFile(i int) string { return fmt.Sprintf("disk%d", i) }

// bootArgs are Firecracker's share of the kernel's command line.
func bootArgs() string {
	if runtime.GOARCH == "arm64" {
		return "console=ttyS0 " + vmm.KernelArgs
	}
	// The keyboard controller is there only to reset the machine, which ends the
	// VMM. The timer check misfires on a host that suspends the VMM.
	return "console=ttyS0 reboot=k i8042.noaux i8042.nomux i8042.dumbkbd no_timer_check " + vmm.KernelArgs
}

// halted is what Linux prints when it is to power off, which it cannot on
// Firecracker for x86. The VMM would run on with its CPUs stopped. What comes
// before these words differs between kernels.
const halted = ": System halted"

// file is one of the host's that a VMM is given.
type file struct {
	name, path string
	writable   bool
}

// layOut lists a machine's files, and writes its saved state into one.
func layOut(cfg vmm.Config) (files []file, err error) {
	files = []file{{memoryFile, cfg.Memory, true}}
	for i, disk := range cfg.Disks {
		files = append(files, file{diskFile(i), disk, true})
	}
	if len(cfg.State) == 0 {
		files = append(files, file{kernelFile, cfg.Kernel, false}, file{initrdFile, cfg.Initrd, false})
	} else {
		state := filepath.Join(cfg.Dir, "restore")
		if err := os.WriteFile(state, cfg.State, 0o600); err != nil {
			return nil, err
		}
		if err := os.Chmod(state, 0o444); err != nil { // for the jailed user, whatever the umask
			return nil, err
		}
		files = append(files, file{savedStateFile, state, false})
		if cfg.SavedMemory != "" {
			files = append(files, file{savedMemoryFile, cfg.SavedMemory, false})
		}
	}
	for i := range files {
		if files[i].path, err = filepath.Abs(files[i].path); err != nil {
			return nil, err
		}
	}
	return files, nil
}
