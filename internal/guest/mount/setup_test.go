package mount_test

import (
	"context"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/codec"
	"github.com/sandstate/sandstate/internal/content"
	"github.com/sandstate/sandstate/internal/drive"
	"github.com/sandstate/sandstate/internal/guest/mount"
	"github.com/sandstate/sandstate/internal/guestproto"
	"github.com/sandstate/sandstate/internal/natstest"
	"github.com/sandstate/sandstate/internal/table"
	"github.com/sandstate/sandstate/internal/table/tabletest"
	"github.com/sandstate/sandstate/schemas"
)

func TestMain(m *testing.M) { tabletest.Main(m) }

var address = schemas.Address{Namespace: "default", Kind: schemas.KindDrive, Name: "shared"}

// guest is a mount on this machine's own kernel, with a host of its own.
type guest struct {
	mount.Drives
	t     *testing.T
	host  *drive.Drives
	dir   string
	epoch atomic.Uint64
	calls atomic.Int64
	// twice has every call made again, as after a move.
	twice atomic.Bool
	// refusal, unless it is zero, is the errno of every call.
	refusal atomic.Uint32
	dead    *sync.Map
}

func twoGuests(t *testing.T) (a, b *guest) {
	if os.Getuid() != 0 {
		t.Skip("mounting as a guest does takes root")
	}
	js, dead := tabletest.Install(t, natstest.Start(t, 1)), new(sync.Map)
	guests := map[string]*guest{"a": nil, "b": nil}
	for name := range guests {
		tables := tabletest.Host(t, js)
		g := &guest{t: t, dir: t.TempDir(), dead: dead, host: &drive.Drives{Tables: tables, Contents: content.NewReader(tables.Store), Retain: time.Hour}}
		g.host.Submit, g.Spool = g.host.Apply, t.TempDir()
		g.host.Alive = func(_ context.Context, _ schemas.Address, h drive.Holder) (bool, error) {
			_, is := dead.Load(h)
			return !is, nil
		}
		g.Call = func(c guestproto.DriveCall) guestproto.DriveReply {
			if g.calls.Add(1); g.twice.Load() {
				g.ask(name, c)
			}
			return g.ask(name, c)
		}
		_, _ = tables.Create(t.Context(), address, table.Cause{}) // the first does
		g.restore()
		t.Cleanup(func() { require.NoError(t, g.Set(nil, g.epoch.Load())) })
		guests[name] = g
	}
	return guests["a"], guests["b"]
}

func (g *guest) ask(name string, c guestproto.DriveCall) guestproto.DriveReply {
	if errno := g.refusal.Load(); errno != 0 {
		return guestproto.DriveReply{Errno: errno}
	}
	reply, err := g.host.Call(context.Background(), address, drive.Holder{Sandbox: name, UID: name, Epoch: g.epoch.Load()}, travel(c))
	if schemas.CodeOf(err) == schemas.CodeInterrupted {
		reply.Errno = uint32(syscall.EINTR)
	} else if err != nil {
		reply.Errno = uint32(syscall.EIO)
	}
	return travel(reply)
}

func travel[T any](v T) (arrived T) {
	data, err := codec.Marshal(v)
	if err == nil {
		err = codec.Unmarshal(data, &arrived)
	}
	if err != nil {
		panic(err)
	}
	return arrived
}

func (g *guest) restore() {
	g.epoch.Add(1)
	g.mountOn(g.dir)
}

func (g *guest) mountOn(dir string) {
	g.dir = dir
	require.NoError(g.t, g.Set([]guestproto.Drive{{Name: address.Name, Path: dir}}, g.epoch.Load()))
}

// die has the locks of the present epoch count as a dead holder's.
func (g *guest) die(name string) {
	g.dead.Store(drive.Holder{Sandbox: name, UID: name, Epoch: g.epoch.Load()}, true)
}

func (g *guest) path(name string) string { return filepath.Join(g.dir, name) }

func (g *guest) write(name, text string) {
	g.t.Helper()
	require.NoError(g.t, os.WriteFile(g.path(name), []byte(text), 0o644))
}

func (g *guest) read(name string) string {
	g.t.Helper()
	data, err := os.ReadFile(g.path(name))
	require.NoError(g.t, err)
	return string(data)
}

func (g *guest) open(name string, flags int) *os.File {
	g.t.Helper()
	f, err := os.OpenFile(g.path(name), flags, 0o644)
	require.NoError(g.t, err)
	g.t.Cleanup(func() { _ = f.Close() })
	return f
}

func (g *guest) say(f *os.File, text string) {
	g.t.Helper()
	_, err := f.WriteString(text)
	require.NoError(g.t, err)
}

// conflicts returns the contents of the files that lost a race for a name.
func (g *guest) conflicts(name string) (kept []string) {
	paths, err := filepath.Glob(g.path(name + ".conflict-*"))
	require.NoError(g.t, err)
	for _, path := range paths {
		kept = append(kept, g.read(filepath.Base(path)))
	}
	return kept
}
