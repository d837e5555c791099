package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/sandstate/sandstate/internal/wait"
	"github.com/sandstate/sandstate/schemas"
)

// Forward joins each TCP connection that listener accepts to one that dial
// opens, until ctx ends. One that fails is reported and reset, so that its
// client cannot take a part for the whole.
func Forward(ctx context.Context, listener net.Listener, dial func(context.Context) (net.Conn, error), report func(error)) error {
	var open sync.WaitGroup
	defer open.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	for {
		conn, err := listener.Accept()
		switch {
		case err == nil:
			open.Go(func() {
				if err := relay(ctx, conn.(*net.TCPConn), dial); err != nil && ctx.Err() == nil {
					report(err)
				}
			})
		case ctx.Err() != nil:
			return ctx.Err()
		case errors.Is(err, syscall.EMFILE):
			report(err)
			wait.For(ctx, time.Second)
		default:
			return err
		}
	}
}

// relay returns the sandbox's errors. A client that goes away is none.
func relay(ctx context.Context, local *net.TCPConn, dial func(context.Context) (net.Conn, error)) error {
	reset := func() {
		_ = local.SetLinger(0)
		_ = local.Close()
	}
	remote, err := dial(ctx)
	if err != nil {
		reset()
		return err
	}
	var aborted atomic.Bool
	abort := func() {
		aborted.Store(true)
		reset()
		_ = remote.SetDeadline(time.Now())
	}
	defer context.AfterFunc(ctx, abort)()

	sent := make(chan error, 1)
	go func() {
		_, err := io.Copy(remote, local)
		if err == nil {
			_ = closeWrite(remote)
		} else if fromSandbox(err) == nil { // otherwise the server's last words may still be on their way
			abort()
		}
		sent <- err
	}()
	if _, err = io.Copy(local, remote); err == nil {
		_ = local.CloseWrite()
	} else {
		abort()
	}
	sendErr := <-sent
	_ = local.Close()
	if closeErr := remote.Close(); !aborted.Load() {
		if err = cmp.Or(fromSandbox(sendErr), closeErr); err != nil {
			return fmt.Errorf("the client's last bytes did not reach the server: %w", err)
		}
	}
	return fromSandbox(err)
}

// fromSandbox returns the service's error within err, or nil.
func fromSandbox(err error) error {
	if e, ok := errors.AsType[*schemas.Error](err); ok {
		return e
	}
	return nil
}

func closeWrite(conn net.Conn) error {
	if half, ok := conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}
