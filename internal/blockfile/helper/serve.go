package helper

import (
	"errors"
	"fmt"
	"io"
	"net/rpc"
	"os"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// readers is how many reads of one Load are under way at once. More would only
// keep a guest's own faults waiting.
const readers = 4

// Any program that can start a helper can be one, whoever wrote its main.
func init() {
	if len(os.Args) == 1 && os.Args[0] == name {
		server := rpc.NewServer()
		if server.Register(Calls{}) == nil {
			server.ServeConn(parent{os.Stdin})
		}
		unix.Exit(1)
	}
}

// parent ends the process when its other end goes, without waiting for the calls under way.
type parent struct{ io.ReadWriteCloser }

func (p parent) Read(b []byte) (int, error) {
	n, err := p.ReadWriteCloser.Read(b)
	if err != nil {
		unix.Exit(0)
	}
	return n, nil
}

// Calls is what a helper does. It is exported for [rpc] alone.
type Calls struct{}

// Sync serves [Process.Sync].
func (Calls) Sync(paths []string, _ *bool) error {
	var g errgroup.Group
	for _, path := range paths {
		g.Go(func() error { return with(path, unix.Fdatasync) })
	}
	return g.Wait()
}

// Reads is the argument of [Calls.Load].
type Reads struct {
	Path    string
	Extents []Extent
}

// Load serves [Process.Load].
func (Calls) Load(r Reads, _ *bool) error {
	return with(r.Path, func(fd int) error {
		_ = unix.Fadvise(fd, 0, 0, unix.FADV_RANDOM) // so that the kernel reads no further
		var g errgroup.Group
		var taken atomic.Int64
		for range readers {
			g.Go(func() (err error) {
				buf := make([]byte, 64<<10)
				for i := taken.Add(1) - 1; i < int64(len(r.Extents)) && err == nil; i = taken.Add(1) - 1 {
					for e := r.Extents[i]; e.From < e.To && err == nil; e.From += int64(len(buf)) {
						_, err = unix.Pread(fd, buf[:min(int64(len(buf)), e.To-e.From)], e.From)
					}
				}
				return err
			})
		}
		return g.Wait()
	})
}

// with keeps the file from Go's poller, which would call into the mount where the runtime cannot wait.
func with(path string, use func(fd int) error) error {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err == nil {
		err = errors.Join(use(fd), unix.Close(fd))
	}
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}
