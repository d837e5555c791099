package drive

import (
	"cmp"
	"errors"
	"syscall"

	"github.com/sandstate/sandstate/internal/content"
	"github.com/sandstate/sandstate/internal/guestproto"
	"github.com/sandstate/sandstate/internal/table"
	"github.com/sandstate/sandstate/schemas"
)

// write stores a piece of a command's file, and with the last one commits that. A file
// of several pieces may lose a race, as a guest's may.
func (c *command) write(req *schemas.DriveWriteRequest) (schemas.WriteReply, error) {
	piece := content.Sequential(c.address.String(), req.Transfer, req.Offset, req.DataBase64, req.More)
	contents, small := piece.Small()
	var from origin
	var lost error
	if !small {
		contents, from, lost = c.transfers.Add(c.ctx, piece, c.beginFile)
	}
	if req.More || (lost != nil && schemas.CodeOf(lost) != schemas.CodeInterrupted) {
		return schemas.WriteReply{Path: printable(string(c.path)), Size: piece.Size}, lost
	}
	like := guestproto.Attr{Mode: syscall.S_IFREG | cmp.Or(req.Mode, 0o644)}
	if !req.ModifiedAt.IsZero() {
		like.Mtime = cmp.Or(req.ModifiedAt.UnixNano(), 1)
	}
	// A repeat of a last piece finds its transfer over, and its outcome in the table.
	op, err := c.change(schemas.VerbWrite, true, func(e *edit) (*node, error) {
		var late error
		if len(contents.Layers) > 0 {
			late = e.CheckUpload(from.Upload)
		}
		p, err := e.resolve(c.path, true)
		switch err = cmp.Or(lost, late, err); {
		case err != nil:
			return nil, err
		case p.node == nil:
			return e.make(p, like, contents)
		case p.node.IsDir():
			return nil, syscall.EISDIR
		case req.Offset > 0 && p.node.Version != from.Version:
			return e.setAside(p.node, contents, like.Mtime)
		case req.Mode != 0:
			p.node.Mode = like.Mode
		}
		return p.node, e.overwrite(p.node, contents, like.Mtime)
	})
	return schemas.WriteReply{Path: cmp.Or(op.To, op.Path), Size: piece.Size, Conflict: op.To != ""}, err
}

// beginFile notes which version the path has, and refuses early what cannot be a file.
func (c *command) beginFile() (draft *content.Draft, from origin, err error) {
	owner, err := table.Read(c.ctx, c.Tables, c.address, func(v *table.View) (owner string, _ error) {
		from.Upload, owner = v.Upload()
		switch n, err := (tree{v, c.ctx}).find(c.path, true); {
		case errors.Is(err, syscall.ENOENT):
		case err != nil:
			return "", err
		case n.IsDir():
			return "", syscall.EISDIR
		default:
			from.Version = n.Version
		}
		return owner, nil
	})
	return c.Contents.Draft(owner, content.Content{}, 0), from, err
}
