package display

import (
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/schemas"
)

func TestImportedImageShowsItsSourceAsText(t *testing.T) {
	image := schemas.Image{Name: "app", Source: &schemas.ImageSource{Reference: "app:v1\x1b[2J", Digest: "sha256:" + strings.Repeat("ab", 32)}}
	var out strings.Builder
	require.NoError(t, errors.Join(Image(&out, image), Imported(&out, image), Images(&out, schemas.ImageList{Images: []schemas.Image{image}})))
	require.NotContains(t, out.String(), "\x1b")
	require.Equal(t, 3, strings.Count(out.String(), "app:v1"))
	require.Equal(t, 2, strings.Count(out.String(), "(sha256:abababababab)"))
	require.Contains(t, out.String(), image.Source.Digest)
}
