package guestlink

import (
	"context"
	"errors"

	"github.com/sandstate/sandstate/internal/guestproto"
	"github.com/sandstate/sandstate/schemas"
)

// Write sends one piece of an upload. A file appears whole with the last piece;
// a tar is unpacked as it arrives. Repeating a piece is harmless, and a gap is
// interrupted, with the offset that survived.
func (c *Client) Write(ctx context.Context, req guestproto.WriteRequest) (guestproto.WriteResult, error) {
	const method = guestproto.MethodWrite
	if err := checkPiece("the data", req.Data); err != nil {
		return guestproto.WriteResult{}, err
	}
	var res guestproto.WriteResult
	if err := c.callBulk(ctx, int64(len(req.Data)), method, req, &res); err != nil {
		return guestproto.WriteResult{}, checkSurvivors(method, err, req.Offset)
	}
	if end := req.Offset + int64(len(req.Data)); res.Size < end || !req.More && res.Size != end {
		return guestproto.WriteResult{}, badReply(method, errors.New("its size is not what was sent"))
	}
	res.Path = clean(res.Path, maxPath)
	return res, nil
}

// Read returns one piece of a file, or of a path packed as a tar. A folder read
// without Tar has Dir set and no data. Of a tar only the latest piece can be
// read again, and a stream that the guest has lost is interrupted.
func (c *Client) Read(ctx context.Context, req guestproto.ReadRequest) (guestproto.ReadResult, error) {
	const method = guestproto.MethodRead
	limit := guestproto.PieceLimit(req.Limit)
	var res guestproto.ReadResult
	if err := c.callBulk(ctx, int64(limit), method, req, &res); err != nil {
		return guestproto.ReadResult{}, err
	}
	if len(res.Data) > limit || res.More && len(res.Data) == 0 || res.Size < 0 || res.Mode > 0o7777 {
		return guestproto.ReadResult{}, badReply(method, errors.New("a size or the mode is out of range"))
	}
	return res, nil
}

// checkSurvivors returns err, unless it is an interruption that does not lead
// back to an offset before the one that was refused.
func checkSurvivors(method guestproto.Method, err error, offset int64) error {
	e, ok := errors.AsType[*schemas.Error](err)
	if ok && e.Code == schemas.CodeInterrupted && (e.Offset == nil || *e.Offset >= offset) {
		return badReply(method, errors.New("it is interrupted with no earlier offset"))
	}
	return err
}
