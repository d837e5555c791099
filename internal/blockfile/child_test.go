package blockfile

import (
	"encoding/gob"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// The test process serves the mount, so all I/O on it is done by copies of the
// test binary, whose role this variable names.
const roleVar = "BLOCKFILE_TEST_ROLE"

func TestMain(m *testing.M) {
	var err error
	switch os.Getenv(roleVar) {
	case "user":
		err = runUser(os.Args[1], unix.O_RDWR, unix.MAP_SHARED)
	case "private user":
		err = runUser(os.Args[1], unix.O_RDONLY, unix.MAP_PRIVATE)
	case "host":
		err = runHost(os.Args[1], os.Args[2], os.Args[3])
	default:
		// Defaults, which the command line overrides.
		_, _ = flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "20")
		os.Exit(m.Run())
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
	}
	unix.Exit(0) // os.Exit lingers under the race detector
}

type request struct {
	Op     string
	Off, N int64
	Data   []byte
}

type response struct {
	Data  []byte
	Errno unix.Errno
}

// runUser plays a VMM: it holds a file open and mapped, and does as it is told.
func runUser(path string, access, mapping int) error {
	fd, err := unix.Open(path, access, 0)
	if err != nil {
		return err
	}
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return err
	}
	mem, err := unix.Mmap(fd, 0, int(stat.Size), unix.PROT_READ|unix.PROT_WRITE, mapping)
	if err != nil {
		return err
	}
	in, out := gob.NewDecoder(os.Stdin), gob.NewEncoder(os.Stdout)
	for {
		var r request
		if in.Decode(&r) != nil {
			return nil
		}
		var reply response
		reply.Data, err = perform(fd, mem, r)
		errors.As(err, &reply.Errno)
		if err := out.Encode(reply); err != nil {
			return err
		}
	}
}

func perform(fd int, mem []byte, r request) (data []byte, err error) {
	switch r.Op {
	case "read":
		data = make([]byte, r.N)
		_, err = unix.Pread(fd, data, r.Off)
	case "load":
		data = append(data, mem[r.Off:][:r.N]...)
	case "write":
		_, err = unix.Pwrite(fd, r.Data, r.Off)
	case "store":
		copy(mem[r.Off:], r.Data)
	case "punch":
		err = unix.Fallocate(fd, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, r.Off, r.N)
	case "zero":
		err = unix.Fallocate(fd, unix.FALLOC_FL_ZERO_RANGE, r.Off, r.N)
	case "truncate":
		err = unix.Ftruncate(fd, r.N)
	case "want huge pages": // as QEMU does for guest RAM
		_ = unix.Madvise(mem, unix.MADV_HUGEPAGE)
	case "cached": // a byte for each page, which is 1 if the kernel has it
		data = make([]byte, len(mem)/os.Getpagesize())
		if _, _, errno := unix.Syscall(unix.SYS_MINCORE, uintptr(unsafe.Pointer(&mem[0])), uintptr(len(mem)), uintptr(unsafe.Pointer(&data[0]))); errno != 0 {
			err = errno
		}
	case "forget": // so that the next read reaches the server
		err = errors.Join(unix.Fsync(fd), unix.Madvise(mem, unix.MADV_DONTNEED), unix.Fadvise(fd, 0, 0, unix.FADV_DONTNEED))
	default:
		err = unix.ENOSYS
	}
	return data, err
}

// child is a copy of the test binary.
type child struct {
	cmd *exec.Cmd
	in  *gob.Encoder
	out *gob.Decoder
}

// tester is what *testing.T and *rapid.T share.
type tester interface {
	require.TestingT
	Cleanup(func())
}

func startChild(t tester, role string, args ...string) *child {
	cmd := exec.Command("/proc/self/exe", args...)
	cmd.Env, cmd.Stderr = append(os.Environ(), roleVar+"="+role), os.Stderr
	in, err := cmd.StdinPipe()
	require.NoError(t, err)
	var out io.Reader
	out, err = cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	c := &child{cmd, gob.NewEncoder(in), gob.NewDecoder(out)}
	t.Cleanup(c.kill)
	return c
}

// kill returns once the child is gone.
func (c *child) kill() {
	_ = c.cmd.Process.Kill()
	_ = c.cmd.Wait()
}

func (c *child) send(t require.TestingT, r request) { require.NoError(t, c.in.Encode(r)) }

func (c *child) receive(t require.TestingT) (r response) {
	require.NoError(t, c.out.Decode(&r))
	return r
}

func (c *child) try(t require.TestingT, r request) response {
	c.send(t, r)
	return c.receive(t)
}

func (c *child) do(t require.TestingT, r request) []byte {
	reply := c.try(t, r)
	require.Zero(t, reply.Errno, "%s: %v", r.Op, reply.Errno)
	return reply.Data
}
