package gateway

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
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
	defer func() { _ = remote.Close() }()
	abort := func() {
		reset()
		_ = remote.SetDeadline(time.Now())
	}
	defer context.AfterFunc(ctx, abort)()

	sent := make(chan struct{})
	go func() {
		defer close(sent)
		_, err := io.Copy(remote, local)
		if _, fromSandbox := errors.AsType[*schemas.Error](err); err == nil {
			_ = closeWrite(remote)
		} else if !fromSandbox { // otherwise the server's last words may still be on their way
			abort()
		}
	}()
	if _, err = io.Copy(local, remote); err == nil {
		_ = local.CloseWrite()
	} else {
		abort()
	}
	<-sent
	_ = local.Close()
	if e, fromSandbox := errors.AsType[*schemas.Error](err); fromSandbox {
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
