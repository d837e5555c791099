package test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/logtest"
	"github.com/sandstate/sandstate/internal/streams"
	"github.com/sandstate/sandstate/schemas"
)

func TestAProjectorThatDiesBetweenSavingAndPublishingASealPublishesItNextTime(t *testing.T) {
	skipIfShort(t)
	w := newWorld(t, 1)
	w.host("a")
	dir, failpoints := t.TempDir(), t.TempDir()
	projector := func() *daemon {
		return launch(t, "the projector", []string{"SANDSTATE_FAILPOINTS=" + failpoints}, agent, "projector", "--server", w.url, "--dir", dir)
	}
	seals := func() (notes []string) {
		for _, m := range logtest.Messages(t, w.js, streams.Seals) {
			if m.Subject == streams.SealPrefix+schemas.DefaultNamespace {
				notes = append(notes, string(m.Data))
			}
		}
		return notes
	}
	p := projector()
	w.must("store", "put", "notes", "key", "one")
	await(t, "the first seals", func() bool { return len(seals()) > 0 })
	kept := w.keep("audit", "head")
	w.must("-n", schemas.SystemNamespace, "audit", "head") // so that the next seal is not of that
	before := seals()

	require.NoError(t, os.WriteFile(filepath.Join(failpoints, "seal-saved"), nil, 0o600))
	w.must("store", "put", "notes", "key", "two")
	p.wait()
	saved, err := os.ReadFile(filepath.Join(dir, "heads", schemas.DefaultNamespace))
	require.NoError(t, err)
	require.NotContains(t, before, string(saved))
	require.Equal(t, before, seals())
	require.Contains(t, w.must("audit", "verify", "--head", kept), "nothing vouches for the last 1 event\n")

	w.must("store", "put", "notes", "key", "three")
	projector()
	await(t, "the saved seal and the next", func() bool { return len(seals()) == len(before)+2 })
	require.Equal(t, string(saved), seals()[len(before)])
	require.NotContains(t, w.must("audit", "verify", "--head", kept), "nothing vouches")
}
