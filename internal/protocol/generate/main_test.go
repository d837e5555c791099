package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/protocol"
)

func requireCurrent(t *testing.T, root string) {
	const advice = "run `go generate ./schemas`"
	files, err := generate()
	require.NoError(t, err)
	for name, want := range files {
		got, err := os.ReadFile(filepath.Join(root, name))
		require.NoError(t, err, advice)
		require.Equal(t, string(want), string(got), "%s is stale: %s", name, advice)
	}
	present, err := os.ReadDir(filepath.Join(root, schemaDir))
	require.NoError(t, err)
	for _, f := range present {
		require.NotNil(t, files[filepath.Join(schemaDir, f.Name())], "%s is left over: %s", f.Name(), advice)
	}
}

func TestTheCommittedFilesAreCurrent(t *testing.T) { requireCurrent(t, "../../..") }

func TestWritingRemovesTheSchemaOfAVerbThatIsGone(t *testing.T) {
	root := t.TempDir()
	require.NoError(t, write(root))
	require.NoError(t, os.WriteFile(filepath.Join(root, schemaDir, "gone.json"), nil, 0o600))
	require.NoError(t, write(root))
	requireCurrent(t, root)
}

func TestOnlyRequestsAreClosedToNewFields(t *testing.T) {
	all, err := allSchemas()
	require.NoError(t, err)
	for _, v := range protocol.Verbs {
		resolved, err := all[requestFile(v)].Resolve(nil)
		require.NoError(t, err)
		require.ErrorContains(t, resolved.Validate(map[string]any{"novel": 1}), "novel")
		delete(all, requestFile(v))
	}
	for name, s := range all {
		text, err := render(s)
		require.NoError(t, err)
		require.NotContains(t, string(text), `"additionalProperties": false`, name)
		require.NotContains(t, string(text), `"enum"`, name)
	}
}
