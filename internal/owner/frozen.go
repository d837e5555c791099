package owner

import (
	"slices"
	"sync"
	"time"

	"github.com/sandstate/sandstate/internal/vm"
	"github.com/sandstate/sandstate/internal/wait"
	"github.com/sandstate/sandstate/schemas"
)

// frozenVM has not run since the snapshot with this manifest.
type frozenVM struct {
	vm       *vm.VM
	memory   schemas.Size
	manifest string
	// mapped is what the state had as Mapped, which is why that is still there.
	mapped string
	until  time.Time
	// reclaimed says that its actor has taken it out of the freezer, to run it.
	reclaimed bool
}

// freezer holds a host's frozen VMs, oldest first. They take only memory that no
// running sandbox needs. Whoever takes one out has to close it.
type freezer struct {
	mu   sync.Mutex
	kept []*frozenVM
}

func (z *freezer) put(f *frozenVM) {
	z.mu.Lock()
	defer z.mu.Unlock()
	z.kept = append(z.kept, f)
}

// take reports false if f has been evicted.
func (z *freezer) take(f *frozenVM) bool {
	z.mu.Lock()
	defer z.mu.Unlock()
	before := len(z.kept)
	z.kept = slices.DeleteFunc(z.kept, func(g *frozenVM) bool { return g == f })
	return len(z.kept) < before
}

// evictOver closes the oldest VM if all together have more than room, and
// reports whether it did.
func (z *freezer) evictOver(room schemas.Size) bool {
	z.mu.Lock()
	for _, f := range z.kept {
		room -= f.memory
	}
	if room >= 0 || len(z.kept) == 0 {
		z.mu.Unlock()
		return false
	}
	oldest := z.kept[0]
	z.kept = slices.Delete(z.kept, 0, 1)
	z.mu.Unlock()
	oldest.vm.Close()
	return true
}

// makeRoom evicts until the frozen VMs fit beside the claims.
func (h *Host) makeRoom() {
	for self := h.Lease.Host(); h.freezer.evictOver(self.Memory - self.MemoryUsed); {
		h.Logger.Info("evicted a frozen VM, to make room for a sandbox")
	}
}

// relieve evicts while the machine itself is short of memory, whatever the cause.
func (h *Host) relieve() {
	for wait.For(h.ctx, time.Second) {
		for h.Scarce() && h.freezer.evictOver(0) {
			h.Logger.Info("evicted a frozen VM, since the machine is short of memory")
		}
	}
}

// freeze keeps the VM of a sandbox that has just been paused.
func (a *actor) freeze() {
	s := a.view.State
	a.frozen = &frozenVM{
		vm: a.detachRun(), memory: s.Spec.Memory, manifest: s.Snapshot.Manifest, mapped: s.Mapped, until: time.Now().Add(a.host.KeepFrozen),
	}
	a.host.freezer.put(a.frozen)
}

// reclaimFrozen leaves a.frozen set only if it is the very snapshot that is about
// to be restored, and safe from eviction.
func (a *actor) reclaimFrozen(memory bool) {
	f, s := a.frozen, a.view.State
	if f == nil {
		return
	}
	if f.reclaimed = f.reclaimed || a.host.freezer.take(f); !f.reclaimed ||
		!memory || f.manifest != s.Snapshot.Manifest || f.mapped != s.Mapped || f.vm.Context().Err() != nil {
		a.dropFrozen()
	}
}

// settleFrozen drops a VM that is of no more use, and puts back one that was
// reclaimed for a start that has not happened.
func (a *actor) settleFrozen() {
	switch f, s := a.frozen, a.view.State; {
	case f == nil:
	case time.Now().After(f.until) || !s.Snapshot.Memory || s.Snapshot.Manifest != f.manifest:
		a.dropFrozen()
	case f.reclaimed:
		f.reclaimed = false
		a.host.freezer.put(f)
		a.host.makeRoom()
	}
}

func (a *actor) dropFrozen() {
	if f := a.frozen; f != nil && (f.reclaimed || a.host.freezer.take(f)) {
		f.vm.Close()
	}
	a.frozen = nil
}
