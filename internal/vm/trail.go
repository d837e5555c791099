package vm

import (
	"strings"
	"sync"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/sandstate/sandstate/internal/blockfile"
)

// trails has, by a memory's layers, what a guest here read first of it. That stands in
// for the trail that a snapshot lacks if its VM was booted, as most images' were.
var trails = sync.OnceValue(func() *lru.Cache[string, blockfile.Trail] {
	cache, _ := lru.New[string, blockfile.Trail](64) // fails only for a size below one
	return cache
})

func (v *VM) trailKey() string { return strings.Join(v.source.Memory.Layers, " ") }

// followTrail loads the memory that a restored guest is likely to need, while its VMM starts.
func (v *VM) followTrail() {
	if v.restored = v.memory; v.saved != nil {
		v.restored = v.saved
	}
	trail := v.source.Trail
	if len(trail) == 0 {
		trail, _ = trails().Get(v.trailKey())
	}
	v.restored.Follow(trail)
}

// noteTrail returns the VM's trail so far, and keeps it for others of the same source.
func (v *VM) noteTrail() blockfile.Trail {
	if v.restored == nil {
		return nil
	}
	trail := v.restored.Trail()
	if len(v.source.Trail) == 0 && len(trail) > 0 {
		trails().Add(v.trailKey(), trail)
	}
	return trail
}
