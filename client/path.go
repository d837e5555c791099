package client

import (
	"context"
	"io/fs"
	"iter"

	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/schemas"
)

var typeBits = map[string]fs.FileMode{
	schemas.FileDir: fs.ModeDir, schemas.FileSymlink: fs.ModeSymlink, schemas.FileFIFO: fs.ModeNamedPipe, schemas.FileSocket: fs.ModeSocket,
	schemas.FileCharDevice: fs.ModeDevice | fs.ModeCharDevice, schemas.FileBlockDevice: fs.ModeDevice,
}

func entryInfo(e schemas.FileEntry) FileInfo {
	return FileInfo{
		Size: e.Size, Mode: fileMode(e.Mode) | typeBits[e.Type], ModifiedAt: e.ModifiedAt, Entry: &e,
		Name: string(protocol.Join(e.Name, e.NameBase64)), Target: string(protocol.Join(e.Target, e.TargetBase64)),
	}
}

// paths has the calls that sandboxes and drives have in common.
type paths struct{ target }

// Stat describes a path, or what it links to. In all calls on a sandbox's files a
// relative path starts where commands do, and a paused sandbox is woken.
func (s *paths) Stat(ctx context.Context, path string) (FileInfo, error) {
	info, err := s.stat(ctx, path, true)
	if schemas.CodeOf(err) != schemas.CodeIncompatible || s.kind != schemas.KindSandbox {
		return info, err
	}
	// A guest that was booted before stat existed can still be copied to and from.
	piece, err := call[schemas.ReadReply](ctx, s.exchange(), s.command(schemas.VerbRead, schemas.ReadRequest{Path: path, Limit: 1}))
	return fileInfo(piece), err
}

// Lstat is like Stat, but describes a symbolic link itself.
func (s *paths) Lstat(ctx context.Context, path string) (FileInfo, error) {
	return s.stat(ctx, path, false)
}

func (s *paths) stat(ctx context.Context, path string, follow bool) (FileInfo, error) {
	req := schemas.StatRequest{Follow: follow}
	req.Path, req.PathBase64 = protocol.SplitPath(path)
	entry, err := call[schemas.FileEntry](ctx, s.exchange(), s.command(schemas.VerbStat, req))
	if err != nil {
		return FileInfo{}, err
	}
	return entryInfo(entry), nil
}

// ReadDir yields a folder's entries in the order of their names' bytes, fetching
// them in pages. Links among them are not followed. An error is the last thing
// that it yields.
func (s *paths) ReadDir(ctx context.Context, path string) iter.Seq2[FileInfo, error] {
	ask := func(after string) command {
		req := schemas.ReadDirRequest{After: after}
		req.Path, req.PathBase64 = protocol.SplitPath(path)
		return s.command(schemas.VerbReadDir, req)
	}
	return pages(ctx, s.exchange().Client, ask, func(page schemas.FileList) (infos []FileInfo, next string) {
		for _, e := range page.Entries {
			infos = append(infos, entryInfo(e))
		}
		return infos, page.Next
	})
}

// Mkdir makes a folder. Here and below, a path may hold any bytes but NUL, and
// the call returns once the change is acknowledged.
func (s *paths) Mkdir(ctx context.Context, req schemas.MkdirRequest, opts ...CallOption) (schemas.FileOperation, error) {
	encodePath(&req.Path, &req.PathBase64)
	return s.changePath(ctx, schemas.VerbMkdir, req, opts)
}

// MovePath moves a file or folder. In a sandbox that may be to another filesystem.
func (s *paths) MovePath(ctx context.Context, req schemas.MovePathRequest, opts ...CallOption) (schemas.FileOperation, error) {
	encodePath(&req.Path, &req.PathBase64)
	encodePath(&req.To, &req.ToBase64)
	return s.changePath(ctx, schemas.VerbMovePath, req, opts)
}

// RemovePath removes a file, a link or a folder.
func (s *paths) RemovePath(ctx context.Context, req schemas.RemovePathRequest, opts ...CallOption) (schemas.FileOperation, error) {
	encodePath(&req.Path, &req.PathBase64)
	return s.changePath(ctx, schemas.VerbRemovePath, req, opts)
}

// Chmod sets the permission bits of a path, or of what it links to.
func (s *paths) Chmod(ctx context.Context, path string, mode fs.FileMode, opts ...CallOption) (schemas.FileOperation, error) {
	req := schemas.ChmodRequest{Mode: new(unixMode(mode))}
	req.Path, req.PathBase64 = protocol.SplitPath(path)
	return s.changePath(ctx, schemas.VerbChmod, req, opts)
}

// Symlink makes a symbolic link.
func (s *paths) Symlink(ctx context.Context, req schemas.SymlinkRequest, opts ...CallOption) (schemas.FileOperation, error) {
	encodePath(&req.Path, &req.PathBase64)
	encodePath(&req.Target, &req.TargetBase64)
	return s.changePath(ctx, schemas.VerbSymlink, req, opts)
}

func (s *paths) changePath(ctx context.Context, verb string, request any, opts []CallOption) (schemas.FileOperation, error) {
	return call[schemas.FileOperation](ctx, s.exchange(), s.command(verb, request).changing(opts))
}

// encodePath moves a path that JSON would alter to its base64 field.
func encodePath(text *string, raw *[]byte) {
	if len(*raw) == 0 {
		*text, *raw = protocol.SplitPath(*text)
	}
}
