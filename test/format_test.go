package test

import (
	"context"
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/schemas"
	"github.com/sandstate/sandstate/workflow"
)

var newFixture = flag.String("fixture", "", "also write a fixture of this version to the new `folder`")

var approval = workflow.New("approval", func(ctx context.Context, draft string) (string, error) {
	first, err := workflow.Step(ctx, "draft", 0, func(context.Context, int) (string, error) { return strings.Repeat(draft, 1000), nil })
	if err != nil {
		return "", err
	}
	second, err := workflow.Wait[string](ctx, "approved", 0)
	return first + second, err
})

// The fixtures hold no sandbox, which would need a kernel. Those of internal/sandbox and internal/document cover its formats.
func TestWhatAnyReleaseHasStoredStaysReadable(t *testing.T) {
	t.Parallel()
	if *newFixture != "" {
		writeFixture(t, *newFixture)
	}
	fixtures, err := filepath.Glob("testdata/format*")
	require.NoError(t, err)
	require.NotEmpty(t, fixtures)
	for _, dir := range fixtures {
		dir, err := filepath.Abs(dir)
		require.NoError(t, err)
		w := newEmptyWorld(t, 1, "")
		w.must("audit", "verify", dir+"/trail.jsonl", "--head", dir+"/head")
		w.must("restore", dir+"/backup")
		w.projector()
		w.host("a")
		w.must("audit", "verify", "--head", dir+"/head")
		w.collect()
		require.Contains(t, w.must("hosts"), "drained")
		require.Regexp(t, `sandboxes +0 +7`, w.must("quota"))
		w.must("volume", "repair", "data")
		require.Regexp(t, `data +available +16MiB`, w.must("volume", "ls"))
		require.Equal(t, "small", string(w.memory("notes").get("plan").Bytes()))
		require.Equal(t, strings.Repeat("large", 2000), string(w.memory("notes").get("essay").Bytes()))
		require.Equal(t, []string{"one", "two"}, w.memory("notes").list("chat"))
		require.Equal(t, strings.Repeat("text", 3000), folder{w.client.Drive("shared"), w}.read("file"))
		require.NoError(t, w.trip("run").signal("approved", "yes", ""))
		result, err := approval.Run(w.ctx, w.client, "run", "a ")
		require.NoError(t, err)
		require.Equal(t, strings.Repeat("a ", 1000)+"yes", result)
	}
}

func writeFixture(t *testing.T, dir string) {
	dir, err := filepath.Abs(dir)
	require.NoError(t, err)
	require.NoError(t, os.Mkdir(dir, 0o755))
	w := newEmptyWorld(t, 1, "")
	w.env = []string{"SANDSTATE_CACHE=" + t.TempDir()}
	w.must("init")
	w.projector()
	w.host("a", "--accel", "tcg")
	for _, args := range []string{"volume create data --size 16m", "quota set --sandboxes 7", "drain a", "store append notes chat one", "store append notes chat two"} {
		w.must(strings.Fields(args)...)
	}
	w.memory("notes").put("plan", "small")
	w.memory("notes").put("essay", strings.Repeat("large", 2000))
	w.drive().write("file", strings.Repeat("text", 3000))
	ctx, stop := context.WithCancel(w.ctx)
	running := background(func() (string, error) {
		return approval.Run(ctx, w.client, "run", "a ", workflow.WithWorkerName("worker"), workflow.WithLinger(0))
	})
	await(t, "the run to wait", func() bool { r, _ := w.client.Run("run").Get(w.ctx); return r.State == schemas.RunWaiting })
	stop()
	require.Error(t, failureOf(running()))
	require.NoError(t, os.WriteFile(dir+"/head", []byte(w.must("audit", "head")), 0o644))
	require.NoError(t, os.WriteFile(dir+"/trail.jsonl", []byte(w.must("audit", "export")), 0o644))
	w.must("backup", dir+"/backup")
}
