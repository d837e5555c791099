package test

import (
	"bytes"
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/schemas"
)

func TestNATSCommandLine(t *testing.T) {
	skipIfShort(t)
	program, err := exec.LookPath("nats")
	require.NoError(t, err, "`make test-long` installs it")
	w := newWorld(t, 1)
	w.host("a")
	w.projector()
	env := []string{"NATS_URL=" + w.url, "XDG_CONFIG_HOME=" + t.TempDir()}
	nats := func(args ...string) []byte {
		var stderr bytes.Buffer
		cmd := exec.CommandContext(w.ctx, program, args...)
		cmd.Env, cmd.Stderr = append(os.Environ(), env...), &stderr
		out, err := cmd.Output()
		require.NoError(t, err, "nats %v: %s", args, &stderr)
		return out
	}
	req := func(verb, body string) (reply map[string]any) {
		out := nats("req", "sandstate.cmd.default.sandbox.web."+verb, body, "--timeout", "2m", "--raw")
		require.NoError(t, json.Unmarshal(out, &reply), "%s", out)
		return reply
	}

	sub := spawn(t, "nats sub", "Subscribing", env, program, "sub", "sandstate.evt.default.sandbox.*.paused")
	require.Subset(t, req("create", `{"image":"base"}`), map[string]any{"name": "web", "state": "running", "host": "a"})
	require.Subset(t, req("exec", `{"argv":["sh","-c","echo hi"]}`), map[string]any{"exit_code": 0.0, "stdout": "hi\n", "stderr": ""})
	const marker = "a line that only this sandbox has"
	req("write", `{"path":"notes","data":"`+marker+`"}`)
	b := w.box("web")
	layers := b.manifest().Disks[0].Layers
	require.Subset(t, req("pause", ""), map[string]any{"name": "web", "state": "paused", "host": ""})
	await(t, "nats sub to show the pause", func() bool { return strings.Contains(sub.output(), "sandstate.sandbox.paused") })

	nats("consumer", "add", "SANDSTATE_FEED", "billing", "--pull", "--filter", "sandstate.evt.default.>", "--ack", "explicit", "--defaults")
	require.Equal(t, schemas.EventCreated, decodeEvent(t, nats("consumer", "next", "SANDSTATE_FEED", "billing", "--raw")).Type)
	require.Contains(t, string(nats("kv", "get", "sandstate-sandboxes", "default.web")), `"state":"paused"`)
	require.Contains(t, string(nats("micro", "ls")), "sandstate")

	// A layer is an ordinary object, which any zstd reader unpacks.
	path := filepath.Join(t.TempDir(), "layer")
	nats("object", "get", "sandstate-blobs-0", layers[len(layers)-1], "--output", path, "--no-progress")
	layer, err := os.Open(path)
	require.NoError(t, err)
	defer layer.Close()
	frames, err := zstd.NewReader(layer)
	require.NoError(t, err)
	defer frames.Close()
	pages, err := io.ReadAll(frames)
	require.NoError(t, err)
	require.True(t, bytes.Contains(pages, []byte(marker)))
}
