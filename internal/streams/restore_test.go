package streams_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/natstest"
	"github.com/sandstate/sandstate/internal/streams"
	"github.com/sandstate/sandstate/schemas"
)

func TestOnlyItsRestoreReadsAMarkedLog(t *testing.T) {
	ctx, js, cfg := t.Context(), natstest.Start(t, 1).Connect(), streams.LogConfig(1)
	cfg.Metadata = map[string]string{streams.Restoring: "monday"}
	_, err := js.CreateStream(ctx, cfg)
	require.NoError(t, err)
	log := streams.Leader{JS: js, Stream: schemas.LogStream}
	for range 2 {
		_, err = log.Last(ctx, streams.LogPrefix+"a")
		require.ErrorIs(t, err, streams.ErrRestoring)
	}
	_, err = log.Info(streams.ForRestore(ctx, "tuesday"))
	require.ErrorIs(t, err, streams.ErrNotRestoring)
	_, err = log.Info(streams.ForRestore(ctx, "monday"))
	require.NoError(t, err)

	// A second run of the same restore must not go on once the first has let hosts in.
	cfg.Metadata = nil
	_, err = js.UpdateStream(ctx, cfg)
	require.NoError(t, err)
	_, err = log.Info(streams.ForRestore(ctx, "monday"))
	require.ErrorIs(t, err, streams.ErrNotRestoring)
	_, err = log.Info(ctx)
	require.NoError(t, err)
}
