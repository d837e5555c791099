package guestlink

import (
	"context"

	"github.com/sandstate/sandstate/internal/guestproto"
	"github.com/sandstate/sandstate/schemas"
)

// Survey writes out the guest's caches to learn where a trim is due. Unlike
// Sync it may be abandoned or have its error ignored: the next Sync still
// reports a failed write.
func (c *Client) Survey(ctx context.Context) error {
	err := c.survey(ctx, guestproto.MethodSurvey)
	if schemas.CodeOf(err) == schemas.CodeIncompatible {
		c.cannotTrim.Store(true)
	}
	return err
}

// CanTrim reports true until a Survey has found the agent too old for that.
func (c *Client) CanTrim() bool { return !c.cannotTrim.Load() }

func (c *Client) survey(ctx context.Context, method guestproto.Method) error {
	var survey guestproto.Survey
	if err := c.call(ctx, method, guestproto.Empty{}, &survey); err != nil {
		return err
	}
	c.due.Store(survey.Due)
	return nil
}

// TrimDue reports whether the latest Sync or Survey found that a disk may have
// freed much, and no pass over it has begun since. It makes no call.
func (c *Client) TrimDue(disk int) bool { return c.due.Load()>>disk&1 == 1 }

// Free lists free extents of a disk.
func (c *Client) Free(ctx context.Context, req guestproto.FreeRequest) (guestproto.FreeResult, error) {
	var result guestproto.FreeResult
	if err := c.call(ctx, guestproto.MethodFree, req, &result); err != nil {
		return guestproto.FreeResult{}, err
	}
	if err := badReply(guestproto.MethodFree, result.Validate(req)); err != nil {
		return guestproto.FreeResult{}, err
	}
	if req.First {
		c.due.And(^(1 << req.Disk))
	}
	return result, nil
}
