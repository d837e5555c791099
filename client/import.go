package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/sandstate/sandstate/schemas"
)

// importAttempts bounds how often an import sends its tar, or the rest of it.
const importAttempts = 8

// Import makes the image of a root filesystem. root holds a tar from its start,
// plain or compressed with gzip or zstd. Unless req has the tar's SHA256 and
// Size, Import reads it once to find them. If a host dies on the way, the tar is
// sent again to another.
func (i *Image) Import(ctx context.Context, root io.ReadSeeker, req schemas.ImportRequest, opts ...CallOption) (schemas.Image, error) {
	if req.SHA256 == "" || req.Size == 0 {
		digest := sha256.New()
		_, err := root.Seek(0, io.SeekStart)
		if err == nil {
			req.Size, err = io.Copy(digest, root)
		}
		if err != nil {
			return schemas.Image{}, fmt.Errorf("read the tar: %w", err)
		}
		req.SHA256 = cmp.Or(req.SHA256, hex.EncodeToString(digest.Sum(nil)))
	}
	x := &exchange{Client: i.client}
	cmd := command{kind: schemas.KindImage, name: i.name, verb: schemas.VerbImport, request: req}.changing(opts)
	cmd.key = cmp.Or(cmd.key, rand.Text())
	for attempt := 0; ; attempt++ {
		image, err := call[schemas.Image](ctx, x, cmd)
		lacking, ok := errors.AsType[*schemas.Error](err)
		switch {
		case !ok || lacking.Code != schemas.CodeInterrupted || lacking.Offset == nil:
			return image, err
		case attempt == importAttempts:
			return image, schemas.Errorf(schemas.CodeInterrupted, "the hosts lost the tar %d times: see whether they keep restarting, and try again", attempt)
		}
		// Hosts take a moment to agree on which of them has it.
		if err = i.sendTar(ctx, x, root, req, *lacking.Offset); schemas.CodeOf(err) == schemas.CodeInterrupted {
			err = i.client.pace(ctx, time.Now().Add(time.Duration(attempt)*i.client.resend/2))
		}
		if err != nil {
			return image, err
		}
	}
}

func (i *Image) sendTar(ctx context.Context, x *exchange, root io.ReadSeeker, req schemas.ImportRequest, offset int64) error {
	if _, err := root.Seek(offset, io.SeekStart); err != nil {
		return fmt.Errorf("read the tar: %w", err)
	}
	for buf := make([]byte, schemas.MaxPiece); offset < req.Size; offset += schemas.MaxPiece {
		piece := schemas.UploadRequest{SHA256: req.SHA256, Offset: offset, DataBase64: buf[:min(schemas.MaxPiece, req.Size-offset)]}
		if _, err := io.ReadFull(root, piece.DataBase64); err != nil {
			return fmt.Errorf("read the tar at byte %d of %d: %w", offset, req.Size, err)
		}
		if _, err := call[schemas.UploadReply](ctx, x, command{kind: schemas.KindImage, name: i.name, verb: schemas.VerbUpload, request: piece}); err != nil {
			return err
		}
	}
	return nil
}
