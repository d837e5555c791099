package sandbox

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/sandstate/sandstate/schemas"
)

// Needs is what a sandbox asks of a host.
type Needs struct {
	CPUs   int
	Memory schemas.Size
	// Archs lists the architectures for which its disks exist.
	Archs []string
	// Saved is where its memory was saved, or nil for a cold boot.
	Saved *schemas.Platform
	// Welcome is where an image's memory was saved. A host that can load it is
	// preferred, and any other boots cold.
	Welcome *schemas.Platform
	// Host, if set, is the only one that will do.
	Host string
	// Last is preferred: that incarnation may still hold the frozen VM, and a
	// later one of the same host still has the layers in its cache.
	Last Owner
}

// Needs returns what starting the sandbox takes.
func (s State) Needs(cold bool) Needs {
	n := Needs{CPUs: s.Spec.CPUs, Memory: s.Spec.Memory, Archs: []string{s.Snapshot.Platform.Arch}, Last: s.LastOwner}
	if s.Destination != "" {
		n.Last = Owner{Host: s.Destination}
	}
	if s.Snapshot.Memory && !cold {
		n.Saved = &s.Snapshot.Platform
	}
	return n
}

// Elsewhere returns what it takes to carry on a sandbox that runs on a platform.
func (s State) Elsewhere(from schemas.Platform) Needs {
	return Needs{CPUs: s.Spec.CPUs, Memory: s.Spec.Memory, Archs: []string{from.Arch}, Saved: &from}
}

// Fits returns why host cannot take the sandbox, or nil.
func (n Needs) Fits(host schemas.Host) error {
	p := host.Platform
	switch {
	case !slices.Contains(n.Archs, p.Arch):
		return schemas.Errorf(schemas.CodeIncompatible, "host %s is %s and the disks are for %s", host.Name, p.Arch, strings.Join(n.Archs, " or "))
	case n.Saved != nil && !Loads(p, *n.Saved):
		return schemas.Errorf(schemas.CodeIncompatible,
			"host %s runs %s and the memory was saved on %s (`resume --cold` boots the disks instead)", host.Name, describe(host.Platform), describe(*n.Saved))
	case host.Drained:
		return schemas.Errorf(schemas.CodeNoCapacity, "host %s is drained", host.Name)
	case n.CPUs > host.CPUs:
		return schemas.Errorf(schemas.CodeNoCapacity, "host %s has %d cpus and %d are needed", host.Name, host.CPUs, n.CPUs)
	case n.Memory > host.Memory-host.MemoryUsed:
		return schemas.Errorf(schemas.CodeNoCapacity, "host %s has %v of its %v of memory free and %v is needed",
			host.Name, host.Memory-host.MemoryUsed, host.Memory, n.Memory)
	}
	return nil
}

// Loads reports whether a host can restore memory that was saved on a platform.
func Loads(host, saved schemas.Platform) bool {
	host.Version = saved.Version
	return host == saved
}

func describe(p schemas.Platform) string {
	return fmt.Sprintf("%s %s (format %s, %s, cpu %s)", p.VMM, p.Version, p.Format, p.Accel, p.CPU)
}

// Place returns the hosts that can take the sandbox, best first, or why there
// is none.
func (n Needs) Place(hosts []schemas.Host) ([]schemas.Host, error) {
	var fit []schemas.Host
	var refusals []string
	code := schemas.CodeIncompatible
	for _, h := range hosts {
		if h.State != schemas.HostAlive || (n.Host != "" && h.Name != n.Host) {
			continue
		}
		err := n.Fits(h)
		if err == nil {
			fit = append(fit, h)
		} else if len(refusals) < 5 {
			refusals = append(refusals, err.Error())
		}
		if schemas.CodeOf(err) == schemas.CodeNoCapacity {
			code = schemas.CodeNoCapacity
		}
	}
	switch {
	case len(fit) > 0:
		slices.SortFunc(fit, func(a, b schemas.Host) int {
			return cmp.Or(cmp.Compare(n.distance(a), n.distance(b)), cmp.Compare(load(a), load(b)),
				cmp.Compare(a.Name, b.Name), b.StartedAt.Compare(a.StartedAt))
		})
		return fit, nil
	case len(refusals) > 0:
		return nil, schemas.Errorf(code, "no host can take the sandbox: %s", strings.Join(refusals, "; "))
	case n.Host != "":
		return nil, schemas.Errorf(schemas.CodeNotFound, "no host named %q is running: `sandstate hosts` lists them", n.Host)
	default:
		return nil, schemas.Errorf(schemas.CodeUnavailable, "no host takes sandboxes now: start one with `sandstate host`")
	}
}

func (n Needs) distance(h schemas.Host) int {
	switch {
	case n.Welcome != nil && !Loads(h.Platform, *n.Welcome):
		return 3
	case h.Incarnation == n.Last.Incarnation:
		return 0
	case h.Name == n.Last.Host:
		return 1
	default:
		return 2
	}
}

func load(h schemas.Host) float64 { return float64(h.MemoryUsed) / float64(h.Memory) }
