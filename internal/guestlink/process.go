package guestlink

import (
	"context"
	"errors"
	"fmt"

	"github.com/sandstate/sandstate/internal/guestproto"
	"github.com/sandstate/sandstate/schemas"
)

// stdinPiece is what a call that waits for a process to read holds in the guest.
const stdinPiece = 64 << 10

// Check reports whether spec would start, and changes nothing: not_found for a
// missing program or folder, invalid for a file that is not executable.
func (c *Client) Check(ctx context.Context, spec guestproto.Spec) error {
	if err := checkPiece("the input", spec.Input); err != nil {
		return err
	}
	if err := c.checkHonoured(ctx, spec); err != nil {
		return err
	}
	spec.Input = nil
	return c.do(ctx, guestproto.MethodCheck, spec)
}

// Start starts a process unless the guest already knows its ID. A program that
// cannot be executed becomes a process that exited with 126 or 127, with the
// reason on stderr.
func (c *Client) Start(ctx context.Context, spec guestproto.Spec) error {
	if err := checkPiece("the input", spec.Input); err != nil {
		return err
	}
	if err := c.checkHonoured(ctx, spec); err != nil {
		return err
	}
	return c.callBulk(ctx, int64(len(spec.Input)), guestproto.MethodStart, spec, &guestproto.Empty{})
}

// checkHonoured keeps an older agent from running spec as root, or on pipes.
func (c *Client) checkHonoured(ctx context.Context, spec guestproto.Spec) error {
	if spec.User == "" && spec.Terminal == nil {
		return nil
	}
	return c.needUsers(ctx, "users or terminals")
}

// needUsers refuses what an agent before guestproto.VersionUsers would skip.
func (c *Client) needUsers(ctx context.Context, what string) error {
	var pong guestproto.Pong
	err := c.call(ctx, guestproto.MethodPing, guestproto.Empty{}, &pong)
	if err == nil && pong.Version < guestproto.VersionUsers {
		return schemas.Errorf(schemas.CodeIncompatible,
			"this sandbox's agent speaks protocol %d, which has no %s: copy its files to a new sandbox, of an image with a newer agent", pong.Version, what)
	}
	return err
}

// Resize sets the size of a process's terminal. It does nothing once it has exited.
func (c *Client) Resize(ctx context.Context, req guestproto.ResizeRequest) error {
	return c.do(ctx, guestproto.MethodResize, req)
}

// Processes lists the running and the unforgotten processes, oldest first.
func (c *Client) Processes(ctx context.Context) ([]guestproto.Process, error) {
	const method = guestproto.MethodProcesses
	var list guestproto.ProcessList
	if err := c.call(ctx, method, guestproto.Empty{}, &list); err != nil {
		return nil, err
	}
	if n := len(list.Processes); n > guestproto.MaxRunning+guestproto.MaxExited {
		return nil, badReply(method, fmt.Errorf("%d processes", n))
	}
	for _, p := range list.Processes {
		if err := p.Validate(); err != nil {
			return nil, badReply(method, err)
		}
		if p.ID != clean(p.ID, guestproto.MaxID) {
			return nil, badReply(method, errors.New("a process id is not printable"))
		}
	}
	return list.Processes, nil
}

// Wait blocks until the process has exited, and its output is final.
func (c *Client) Wait(ctx context.Context, id string) (guestproto.Process, error) {
	const method = guestproto.MethodWait
	var p guestproto.Process
	if err := c.call(ctx, method, guestproto.Target{ID: id}, &p); err != nil {
		return guestproto.Process{}, err
	}
	if err := p.Validate(); err != nil {
		return guestproto.Process{}, badReply(method, err)
	}
	if p.ID != id || !p.Exited {
		return guestproto.Process{}, badReply(method, errors.New("it is not this process's exit"))
	}
	return p, nil
}

// Signal sends a signal to the process's session. It does nothing once it has exited.
func (c *Client) Signal(ctx context.Context, req guestproto.SignalRequest) error {
	return c.do(ctx, guestproto.MethodSignal, req)
}

// Stdin writes data at offset, counted from the end of Spec.Input, and blocks
// while the process does not read. Bytes that it already has are skipped, and a
// gap is interrupted, with the offset that survived. Data for an exited process
// or a closed stdin is discarded.
func (c *Client) Stdin(ctx context.Context, id string, offset int64, data []byte, eof bool) error {
	return c.Feed(ctx, guestproto.StdinRequest{ID: id, Offset: offset, Data: data, EOF: eof})
}

// Feed is [Client.Stdin] for any writer.
func (c *Client) Feed(ctx context.Context, req guestproto.StdinRequest) error {
	if req.Writer != "" && req.Offset == 0 { // asking at every key would slow typing
		if err := c.needUsers(ctx, "named writers"); err != nil {
			return err
		}
	}
	for data, eof := req.Data, req.EOF; ; req.Offset += int64(len(req.Data)) {
		n := min(len(data), stdinPiece)
		last := n == len(data)
		req.Data, req.EOF, data = data[:n], eof && last, data[n:]
		if err := c.do(ctx, guestproto.MethodStdin, req); err != nil || last {
			return checkSurvivors(guestproto.MethodStdin, err, req.Offset)
		}
	}
}

// Forget frees a process and its output, and kills its session if it still runs.
// It succeeds on an unknown id.
func (c *Client) Forget(ctx context.Context, id string) error {
	return c.do(ctx, guestproto.MethodForget, guestproto.Target{ID: id})
}
