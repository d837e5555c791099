package streams

import (
	"context"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sandstate/sandstate/schemas"
)

// Restoring is the key in the log's metadata that names a backup, until that is restored.
const Restoring = "sandstate.restoring"

// ErrRestoring is the error of [CheckWhole].
var ErrRestoring = schemas.Errorf(schemas.CodeConflict, "a restore into this NATS has not finished: wait for it, or run `sandstate restore` again")

// ErrNotRestoring is what a restore gets from a log that is not marked as its own.
var ErrNotRestoring = schemas.Errorf(schemas.CodeConflict, "another restore has taken this NATS over")

// CheckWhole refuses a log that holds only a part of a backup, which would pass for older
// state. A [Leader] does so by itself, whenever it asks for the log's state.
func CheckWhole(log *jetstream.StreamInfo) error {
	if log.Config.Metadata[Restoring] != "" {
		return ErrRestoring
	}
	return nil
}

type restoreKey struct{}

// ForRestore returns a context in which a [Leader] accepts the log only while it is marked
// with the given backup.
func ForRestore(ctx context.Context, backup string) context.Context {
	return context.WithValue(ctx, restoreKey{}, backup)
}

func checkMark(ctx context.Context, stream *jetstream.StreamInfo) error {
	switch backup, restoring := ctx.Value(restoreKey{}).(string); {
	case stream.Config.Name != schemas.LogStream:
	case !restoring:
		return CheckWhole(stream)
	case stream.Config.Metadata[Restoring] != backup:
		return ErrNotRestoring
	}
	return nil
}
