package blockfile

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/natstest"
	"github.com/sandstate/sandstate/objectstore"
	"github.com/sandstate/sandstate/schemas"
)

// runHost serves one file. It reports when that is ready and then, once asked,
// when it is stuck in the middle of a Flush.
func runHost(url, mountpoint, overlayDir string) error {
	ctx := context.Background()
	nc, err := nats.Connect(url)
	if err != nil {
		return err
	}
	js, err := jetstream.New(nc)
	if err != nil {
		return err
	}
	store, err := objectstore.Open(ctx, js, objectstore.Options{})
	if err != nil {
		return err
	}
	fs, err := Mount(mountpoint, overlayDir, store, quiet)
	if err != nil {
		return err
	}
	f, err := fs.Open(ctx, "ram", objectstore.Blob{Size: 1 << 20})
	if err != nil {
		return err
	}
	in, out := gob.NewDecoder(os.Stdin), gob.NewEncoder(os.Stdout)
	if err := errors.Join(out.Encode(response{}), in.Decode(new(request))); err != nil {
		return err
	}
	f.mu.Lock()
	go func() {
		stacks := make([]byte, 1<<20)
		for range time.Tick(time.Millisecond) {
			if strings.Contains(string(stacks[:runtime.Stack(stacks, true)]), "(*File).change") {
				_ = out.Encode(response{})
				return
			}
		}
	}()
	return fmt.Errorf("the flush ended: %w", Flush(ctx, f))
}

func TestAHostKilledDuringAFlushExitsAndIsCleanedUpAfter(t *testing.T) {
	c := natstest.Start(t, 1)
	js := c.Connect()
	require.NoError(t, objectstore.AddBucket(t.Context(), js, 0, 1, 0))
	store := openStore(t, js, "")
	mountpoint, overlayDir := t.TempDir(), t.TempDir()
	victim := startChild(t, "host", c.URL(), mountpoint, overlayDir)
	victim.receive(t)
	_, err := Mount(mountpoint, overlayDir, store, quiet)
	require.Equal(t, schemas.CodeConflict, schemas.CodeOf(err))

	user := startChild(t, "user", filepath.Join(mountpoint, "ram"))
	user.do(t, request{Op: "store", Data: noise(0, 1<<20)})
	victim.try(t, request{Op: "flush"})
	victim.kill()
	require.NotZero(t, user.try(t, request{Op: "write", Data: []byte("x")}).Errno)
	user.kill()

	fs, err := Mount(mountpoint, overlayDir, store, quiet)
	require.NoError(t, err)
	require.Empty(t, (&host{FS: fs}).overlayFiles(t))
	require.NoError(t, fs.Close())
	require.Empty(t, deviceAt(mountpoint))
}

func TestChildrenDoNotInheritTheDevice(t *testing.T) {
	h := startHost(t, natstest.Start(t, 1))
	_, user := h.attach(t, objectstore.Blob{Size: 1})
	user.do(t, request{Op: "read", N: 1})
	fds, err := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", user.cmd.Process.Pid))
	require.NoError(t, err)
	require.NotEmpty(t, fds)
	for _, fd := range fds {
		target, _ := os.Readlink(fd)
		require.NotEqual(t, "/dev/fuse", target)
	}
}
