package owner

import (
	"sync"

	"github.com/sandstate/sandstate/internal/tag"
	"github.com/sandstate/sandstate/schemas"
)

// uploads tags what one claim stores, and works out which of it no future event
// can name. Without that, nothing could be collected until the claim had ended.
type uploads struct {
	address schemas.Address
	epoch   uint64

	mu sync.Mutex
	// sequence is that of the last snapshot begun.
	sequence uint64
	open     map[uint64]int
}

func newUploads(address schemas.Address, epoch uint64) *uploads {
	return &uploads{address: address, epoch: epoch, sequence: epoch, open: map[uint64]int{}}
}

// begin gives the tag for an upload. The caller calls done once the object is
// named by an event, is among the VM's layers or has been given up.
func (u *uploads) begin() (owner string, done func()) {
	u.mu.Lock()
	defer u.mu.Unlock()
	sequence := u.sequence
	u.open[sequence]++
	return tag.Claim(u.address, u.epoch, sequence), sync.OnceFunc(func() {
		u.mu.Lock()
		defer u.mu.Unlock()
		if u.open[sequence]--; u.open[sequence] == 0 {
			delete(u.open, sequence)
		}
	})
}

// snapshot gives the tag for a snapshot that begins at a sequence of the log, and
// what its event may settle: its manifest has every layer that was done before.
func (u *uploads) snapshot(sequence uint64) (owner string, settled uint64) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.sequence, settled = sequence, sequence
	for begun := range u.open {
		settled = min(settled, begun)
	}
	return tag.Claim(u.address, u.epoch, sequence), settled
}
