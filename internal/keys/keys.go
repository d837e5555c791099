// Package keys remembers idempotency keys in the state of a volume, an image or a run.
package keys

import (
	"slices"

	"github.com/sandstate/sandstate/schemas"
)

const size = 128

// Use is a key, and the sequence of the event that settled its command.
type Use struct {
	Key      schemas.Key `json:"key"`
	Sequence uint64      `json:"sequence"`
}

// Window holds the newest uses. It is never changed in place.
type Window []Use

// Add returns the window after an event, whose key may be nil.
func (w Window) Add(key *schemas.Key, sequence uint64) Window {
	if key == nil {
		return w
	}
	return append(slices.Clip(w[max(0, len(w)+1-size):]), Use{*key, sequence})
}

// Find returns the use of the key with a hash.
func (w Window) Find(hash string) (Use, bool) {
	if i := slices.IndexFunc(w, func(u Use) bool { return u.Key.Hash == hash }); i >= 0 {
		return w[i], true
	}
	return Use{}, false
}
