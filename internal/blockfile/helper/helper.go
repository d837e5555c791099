// Package helper makes system calls on files from another process, for the server
// of a mount, which must never wait on that mount itself.
//
// The process is a copy of this program that stops short of main. It lasts, since
// starting one for each call would double the time for which a checkpoint stops a guest.
package helper

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/rpc"
	"os"
	"os/exec"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

const name = "sandstate-file-helper"

var errClosed = errors.New("the helper is closed")

// Extent is the bytes [From, To) of a file.
type Extent struct{ From, To int64 }

// Process is a helper, which is started again if it has died. It exits when this
// process does. The zero value is ready, and safe for concurrent use.
type Process struct {
	mu     sync.Mutex
	client *rpc.Client
	closed bool
}

// Sync calls fdatasync on files.
func (p *Process) Sync(ctx context.Context, paths ...string) error {
	return p.call(ctx, "Calls.Sync", paths)
}

// Load reads parts of a file into the kernel's cache, in order.
func (p *Process) Load(ctx context.Context, path string, extents []Extent) error {
	return p.call(ctx, "Calls.Load", Reads{path, extents})
}

// Close ends the process, without waiting for it.
func (p *Process) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed = true; p.client != nil {
		_ = p.client.Close()
	}
}

// call goes on in the helper after ctx has ended. Every call is safe to repeat.
func (p *Process) call(ctx context.Context, method string, arg any) (err error) {
	var client *rpc.Client
	for range 2 {
		if client, err = p.other(client); err != nil {
			return err
		}
		done := make(chan error, 1)
		go func(c *rpc.Client) { done <- c.Call(method, arg, new(bool)) }(client) // even the sending may block
		select {
		case err = <-done:
		case <-ctx.Done():
			return ctx.Err()
		}
		if _, answered := errors.AsType[rpc.ServerError](err); answered || err == nil {
			return err
		}
	}
	return fmt.Errorf("%s died twice: %w", name, err)
}

// other returns the present client, or a new one if that is dead.
func (p *Process) other(dead *rpc.Client) (_ *rpc.Client, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return nil, errClosed
	}
	if p.client == nil || p.client == dead {
		if p.client != nil {
			_ = p.client.Close()
		}
		if p.client, err = start(); err != nil {
			return nil, fmt.Errorf("start %s: %w", name, err)
		}
	}
	return p.client, nil
}

func start() (*rpc.Client, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	ours, theirs := os.NewFile(uintptr(pair[0]), "ours"), os.NewFile(uintptr(pair[1]), "theirs")
	defer func() { _, _ = ours.Close(), theirs.Close() }()
	// It gets no environment, which may hold the password for NATS, and no Ctrl-C.
	cmd := &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{name}, Env: []string{}, Dir: "/", Stdin: theirs,
		SysProcAttr: &syscall.SysProcAttr{Setpgid: true},
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	go func() { _ = cmd.Wait() }()
	conn, err := net.FileConn(ours)
	if err != nil {
		return nil, err
	}
	return rpc.NewClient(conn), nil
}
