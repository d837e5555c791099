package confine

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// ParentCgroup holds the cgroups of all VMs, under the root of the hierarchy.
const ParentCgroup = "sandstate"

var controllers = []string{"cpu", "memory", "pids"}

// Cgroups is a cgroup v2 hierarchy that can limit VMs.
type Cgroups struct{ root string }

// FindCgroups returns the hierarchy, or says what it lacks. It changes nothing.
func FindCgroups() (*Cgroups, error) {
	mounts, err := os.ReadFile("/proc/mounts")
	if err != nil {
		return nil, err
	}
	return findCgroups(string(mounts))
}

func findCgroups(mounts string) (*Cgroups, error) {
	for line := range strings.Lines(mounts) {
		f := strings.Fields(line)
		if len(f) < 4 || f[2] != "cgroup2" {
			continue
		}
		root := f[1]
		if slices.Contains(strings.Split(f[3], ","), "ro") {
			return nil, fmt.Errorf("%s is mounted read-only", root)
		}
		offered, err := os.ReadFile(filepath.Join(root, "cgroup.controllers"))
		if err != nil {
			return nil, err
		}
		for _, name := range controllers {
			if !slices.Contains(strings.Fields(string(offered)), name) {
				return nil, fmt.Errorf("the cgroup v2 hierarchy at %s has no %s controller", root, name)
			}
		}
		// Only the machine's own root may hold processes and still hand controllers down.
		if _, err := os.Stat(filepath.Join(root, "cgroup.type")); err == nil {
			if procs, _ := os.ReadFile(filepath.Join(root, "cgroup.procs")); len(procs) > 0 {
				return nil, fmt.Errorf("%s is a container's cgroup that holds processes: move them into a child of it", root)
			}
		}
		return &Cgroups{root}, nil
	}
	return nil, errors.New("no cgroup v2 hierarchy is mounted")
}

// Prepare makes ParentCgroup, and removes from it what killed agents have left.
func (c *Cgroups) Prepare() error {
	parent := filepath.Join(c.root, ParentCgroup)
	if err := delegate(c.root); err != nil {
		return err
	}
	if err := os.MkdirAll(parent, 0o755); err != nil {
		return err
	}
	if err := delegate(parent); err != nil {
		return err
	}
	entries, err := os.ReadDir(parent)
	for _, entry := range entries {
		var id int
		if _, err := fmt.Sscanf(entry.Name(), nameFormat, &id); err != nil || id < firstID {
			continue
		}
		if u, _ := claim(id); u != nil {
			c.Remove(u)
			u.Release()
		}
	}
	return err
}

// delegate lets the children of a cgroup have limits.
func delegate(cgroup string) error {
	return os.WriteFile(filepath.Join(cgroup, "cgroup.subtree_control"), []byte("+"+strings.Join(controllers, " +")), 0o644)
}

// Remove removes a user's cgroup. One that is still in use is left to Prepare.
func (c *Cgroups) Remove(u *User) { _ = os.Remove(filepath.Join(c.root, ParentCgroup, u.Name())) }

// Limits returns the settings, each as file=value, for the VMM of a guest with
// these CPUs and bytes of RAM.
func Limits(cpus int, memory int64) []string {
	const period = 100_000 // microseconds
	return []string{
		// Half a CPU is for the thread that serves the devices.
		fmt.Sprintf("cpu.max=%d %d", cpus*period+period/2, period),
		// Page tables and KVM's own maps grow with the RAM. The rest is for the
		// VMM, and for page cache, which is given up when the limit is reached.
		fmt.Sprintf("memory.max=%d", memory+memory/32+128<<20),
		fmt.Sprintf("pids.max=%d", cpus+16),
	}
}
