package service

import (
	"cmp"
	"context"
	"strings"
	"syscall"
	"time"
	"unicode/utf8"

	"github.com/sandstate/sandstate/internal/guestproto"
	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/schemas"
)

func fileHandler(verb string) handler {
	switch verb {
	case schemas.VerbStat:
		return handler{fromLog: (*attempt).needGuest, onHost: (*attempt).statPath}
	case schemas.VerbReadDir:
		return handler{fromLog: (*attempt).needGuest, onHost: (*attempt).readDir}
	case schemas.VerbMkdir, schemas.VerbMovePath, schemas.VerbRemovePath, schemas.VerbChmod, schemas.VerbSymlink:
		return handler{fromLog: (*attempt).needGuest, onHost: (*attempt).changePath, outcome: (*attempt).pathChanged}
	}
	return handler{}
}

func (a *attempt) statPath(ctx context.Context) (any, error) {
	req := a.request.(*schemas.StatRequest)
	r, err := a.run(ctx)
	if err != nil {
		return nil, err
	}
	info, err := r.Stat(ctx, guestproto.StatRequest{Path: joinPath(req.Path, req.PathBase64), Follow: req.Follow})
	return fileEntry(info), err
}

func (a *attempt) readDir(ctx context.Context) (any, error) {
	req := a.request.(*schemas.ReadDirRequest)
	after, err := protocol.NameAfter(req.After)
	if err != nil {
		return nil, err
	}
	r, err := a.run(ctx)
	if err != nil {
		return nil, err
	}
	page, err := r.List(ctx, guestproto.ListRequest{Path: joinPath(req.Path, req.PathBase64), After: after, Limit: req.Limit})
	if err != nil {
		return nil, err
	}
	list := schemas.FileList{Entries: make([]schemas.FileEntry, len(page.Entries))}
	for i, info := range page.Entries {
		list.Entries[i] = fileEntry(info)
	}
	if page.More {
		list.Next = protocol.AfterName(page.Entries[len(page.Entries)-1].Name)
	}
	return list, nil
}

func (a *attempt) changePath(ctx context.Context) (any, error) {
	r, err := a.run(ctx)
	if err != nil {
		return nil, err
	}
	req := pathChange(a.request)
	req.Operation = a.inGuest(a.operation() + a.verb)
	return r.ChangePath(ctx, a.cause(), a.verb, req)
}

func (a *attempt) pathChanged(_ context.Context, d schemas.SandboxEvent) (any, error) {
	if d.FileChange == nil {
		return nil, schemas.Errorf(schemas.CodeCorrupt, "the event that holds the first outcome names no path")
	}
	return d.FileChange, nil
}

func pathChange(request any) (c guestproto.ChangeRequest) {
	switch r := request.(type) {
	case *schemas.MkdirRequest:
		c.Action, c.Path = guestproto.ActionMkdir, joinPath(r.Path, r.PathBase64)
		c.Mode, c.Recursive = r.Mode, r.Parents
	case *schemas.MovePathRequest:
		c.Action, c.Path = guestproto.ActionMove, joinPath(r.Path, r.PathBase64)
		c.To, c.Into, c.Replace = joinPath(r.To, r.ToBase64), r.Into, r.Replace
	case *schemas.RemovePathRequest:
		c.Action, c.Path = guestproto.ActionRemove, joinPath(r.Path, r.PathBase64)
		c.Recursive = r.Recursive
	case *schemas.ChmodRequest:
		c.Action, c.Path = guestproto.ActionChmod, joinPath(r.Path, r.PathBase64)
		c.Mode = *r.Mode
	case *schemas.SymlinkRequest:
		c.Action, c.Path = guestproto.ActionSymlink, joinPath(r.Path, r.PathBase64)
		c.To, c.Replace = joinPath(r.Target, r.TargetBase64), r.Replace
	}
	return c
}

func joinPath(text string, raw []byte) string { return string(protocol.Join(text, raw)) }

var fileTypes = map[int64]string{
	syscall.S_IFDIR: schemas.FileDir, syscall.S_IFLNK: schemas.FileSymlink, syscall.S_IFIFO: schemas.FileFIFO,
	syscall.S_IFSOCK: schemas.FileSocket, syscall.S_IFCHR: schemas.FileCharDevice, syscall.S_IFBLK: schemas.FileBlockDevice,
}

// A file may have any time, but JSON writes only the years 1 to 9999.
const firstFileTime, lastFileTime = -62135596800, 253402300799

func fileEntry(info guestproto.FileInfo) schemas.FileEntry {
	e := schemas.FileEntry{
		Type: cmp.Or(fileTypes[info.Mode&syscall.S_IFMT], schemas.FileRegular), Size: info.Size, Mode: uint32(info.Mode & 0o7777),
		UID: uint32(info.UID), GID: uint32(info.GID), User: info.User, Group: info.Group,
		ModifiedAt: time.Unix(min(max(info.ModSeconds, firstFileTime), lastFileTime), info.ModNanos).UTC(),
	}
	e.Name, e.NameBase64 = readableName(info.Name)
	e.Target, e.TargetBase64 = readableName(info.Target)
	return e
}

func readableName(name string) (text string, exact []byte) {
	if utf8.ValidString(name) {
		return name, nil
	}
	return strings.ToValidUTF8(name, string(utf8.RuneError)), []byte(name)
}
