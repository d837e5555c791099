package filecopy

import (
	"context"
	"io"
	"io/fs"
	"iter"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/schemas"
)

// Files is a sandbox or a drive.
type Files interface {
	Stat(ctx context.Context, path string) (client.FileInfo, error)
	Lstat(ctx context.Context, path string) (client.FileInfo, error)
	ReadDir(ctx context.Context, path string) iter.Seq2[client.FileInfo, error]
	ReadFile(ctx context.Context, path string, w io.Writer) (client.FileInfo, error)
	ReadTar(ctx context.Context, path string, w io.Writer) (client.FileInfo, error)
	WriteFile(ctx context.Context, path string, r io.Reader, mode fs.FileMode, opts ...client.CallOption) (schemas.WriteReply, error)
	WriteTar(ctx context.Context, path string, r io.Reader, opts ...client.CallOption) (schemas.WriteReply, error)
	Mkdir(context.Context, schemas.MkdirRequest, ...client.CallOption) (schemas.FileOperation, error)
	MovePath(context.Context, schemas.MovePathRequest, ...client.CallOption) (schemas.FileOperation, error)
	RemovePath(context.Context, schemas.RemovePathRequest, ...client.CallOption) (schemas.FileOperation, error)
	Chmod(ctx context.Context, path string, mode fs.FileMode, opts ...client.CallOption) (schemas.FileOperation, error)
	Symlink(context.Context, schemas.SymlinkRequest, ...client.CallOption) (schemas.FileOperation, error)
}

// Open returns what p is in, or nil for this machine. A bare name is a drive's only if a
// drive has it and no sandbox does.
func (p Place) Open(ctx context.Context, c *client.Client) (Files, error) {
	switch {
	case p.Name == "":
		return nil, nil
	case p.Drive:
		return c.Drive(p.Name), nil
	}
	switch _, err := c.Sandbox(p.Name).Get(ctx); schemas.CodeOf(err) {
	case schemas.CodeUnavailable:
		return nil, err
	case schemas.CodeNotFound:
		if _, absent := c.Drive(p.Name).Info(ctx); schemas.CodeOf(absent) == schemas.CodeNotFound {
			return nil, schemas.Errorf(schemas.CodeNotFound, "%v, and there is no such drive", err)
		}
		return c.Drive(p.Name), nil
	}
	return c.Sandbox(p.Name), nil
}
