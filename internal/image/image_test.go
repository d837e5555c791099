package image

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/schemas"
)

func TestOnlySharedUploadsAddAnArchitecture(t *testing.T) {
	var s State
	imported := func(arch string, source *schemas.ImageSource) []string {
		data, err := json.Marshal(schemas.ImageEvent{Arch: arch, Manifest: "m", Source: source})
		require.NoError(t, err)
		s, err = Apply(s, events.Event{Type: schemas.EventImported, Data: data})
		require.NoError(t, err)
		return s.Archs()
	}
	imported("amd64", nil)
	require.Equal(t, []string{"amd64", "arm64"}, imported("arm64", nil))
	require.Equal(t, []string{"amd64"}, imported("amd64", &schemas.ImageSource{}))
}
