// Package tag writes and reads the owner tags of uploads. An upload precedes the
// event that names it, and its tag lets a collector tell from the log alone
// whether that event may still come.
package tag

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/sandstate/sandstate/schemas"
)

const scratch = "scratch"

const (
	// NextLife is how long a collector waits for the event after a [Next] upload.
	NextLife = time.Hour
	// NextPatience is how long the uploader may take over both, which is far less.
	NextPatience = 10 * time.Minute
	// ScratchLife is how long a [Scratch] upload stays.
	ScratchLife = 10 * time.Minute
)

// Tag is an owner tag, taken apart.
type Tag struct {
	// Aggregate is [Of] the address that the upload was for.
	Aggregate string
	// Epoch is zero unless a claim made the upload.
	Epoch, Sequence uint64
	Scratch         bool
}

// Of shortens an address, which can be longer than a tag.
func Of(address schemas.Address) string {
	sum := sha256.Sum256([]byte(address.String()))
	return hex.EncodeToString(sum[:16])
}

// Claim tags an upload of a sandbox's owner. It may be named for as long as the
// epoch lasts and no event has settled a sequence above this one.
func Claim(address schemas.Address, epoch, sequence uint64) string {
	return fmt.Sprintf("%s/%d/%d", Of(address), epoch, sequence)
}

// Next tags an upload that only the event after sequence can be the first to name.
func Next(address schemas.Address, sequence uint64) string { return Claim(address, 0, sequence) }

// Scratch makes a new tag for what no event will name, and a client is about to read.
func Scratch(address schemas.Address) string { return Of(address) + "/" + scratch + "/" + rand.Text() }

// Parse reports false for a tag of any other form.
func Parse(text string) (Tag, bool) {
	switch t := strings.Split(text, "/"); {
	case len(t) == 3 && t[1] == scratch:
		return Tag{Aggregate: t[0], Scratch: true}, true
	case len(t) == 3:
		epoch, badEpoch := strconv.ParseUint(t[1], 10, 64)
		sequence, badSequence := strconv.ParseUint(t[2], 10, 64)
		return Tag{Aggregate: t[0], Epoch: epoch, Sequence: sequence}, badEpoch == nil && badSequence == nil
	}
	return Tag{}, false
}
