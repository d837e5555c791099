package objectstore

import (
	"context"
	"errors"
)

// Depth returns the number of layers.
func (k *Stack) Depth() int { return len(k.Blob().Layers) }

// MergeDue reports whether [Stack.Merge] has work to do.
func (k *Stack) MergeDue(waste float64) bool { return false }

// Merge does one step of merging.
func (k *Stack) Merge(ctx context.Context, owner string, waste float64) error {
	return errors.ErrUnsupported
}
