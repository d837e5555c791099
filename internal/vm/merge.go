package vm

import (
	"context"
	"sync"
	"time"

	"github.com/sandstate/sandstate/internal/blockfile"
	"github.com/sandstate/sandstate/internal/wait"
)

const (
	// A layer is rewritten once this share of it is dead. Memory is allowed more,
	// since it keeps changing and forks share much of it.
	diskWaste, memoryWaste = 1.0 / 4, 1.0 / 3
	// mergeAgain is the pause after a merge has failed, as on a full store.
	mergeAgain = time.Minute
	// deep is the depth from which a VM that is coming to rest is merged first.
	deep = 32
	// briefMerge and longMerge are how long it then waits, if shallow and if deep.
	briefMerge, longMerge = 500 * time.Millisecond, 2 * time.Minute
)

// Merger merges the layers of a VM's files in the background. A later capture
// has the merged layers in its manifest. Its methods are called by the goroutine
// that drives the VM.
type Merger struct {
	VM *VM
	// Upload gives the tag for an upload, and is told once that has ended.
	Upload func() (owner string, done func())
	// Failed hears of each failure, which harms nothing.
	Failed func(error)

	busy sync.Map // of *blockfile.File
	// merging leaves out the pause after a failure.
	merging sync.WaitGroup
	ctx     context.Context
	stop    context.CancelFunc
}

// Start begins the merges that are due. They end with ctx.
func (m *Merger) Start(ctx context.Context) {
	if m.stop == nil {
		m.ctx, m.stop = context.WithCancel(ctx)
	}
	m.start(m.ctx, m.VM.memory, memoryWaste)
	for _, disk := range m.VM.disks {
		m.start(m.ctx, disk, diskWaste)
	}
}

func (m *Merger) start(ctx context.Context, f *blockfile.File, waste float64) {
	if !f.MergeDue(waste) {
		return
	}
	if _, busy := m.busy.LoadOrStore(f, true); busy {
		return
	}
	m.merging.Add(1)
	go func() {
		defer m.busy.Delete(f)
		var err error
		for err == nil && f.MergeDue(waste) {
			owner, done := m.Upload()
			err = f.Merge(ctx, owner, waste)
			done()
		}
		m.merging.Done()
		if err != nil && ctx.Err() == nil && m.VM.ctx.Err() == nil {
			m.Failed(err)
			wait.For(ctx, mergeAgain)
		}
	}()
}

// Finish returns once no merge can change the VM's layers any more, as a VM needs
// that is to outlive its claim. It gives up merges that take long, unless a
// sandbox that never runs for long would otherwise grow ever deeper.
func (m *Merger) Finish(ctx context.Context) {
	patience, depth := briefMerge, m.VM.memory.Depth()
	for _, disk := range m.VM.disks {
		depth = max(depth, disk.Depth())
	}
	if depth > deep {
		patience = longMerge
		m.Start(ctx)
	}
	if m.stop != nil {
		timer := time.AfterFunc(patience, m.stop)
		m.merging.Wait()
		timer.Stop()
		m.stop()
		m.stop = nil
	}
}
