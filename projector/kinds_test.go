package projector

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/kvbucket"
	"github.com/sandstate/sandstate/internal/natstest"
)

func TestInitMakesEveryKindsBucket(t *testing.T) {
	js := natstest.Start(t, 1).Connect()
	require.NoError(t, kvbucket.CreateAll(t.Context(), js, 1))
	for _, b := range newKinds(js).buckets {
		_, err := js.KeyValue(t.Context(), b.name)
		require.NoError(t, err, b.name)
	}
}
