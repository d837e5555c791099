package client

import (
	"bufio"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"time"

	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/schemas"
)

// writeAttempts bounds how often a write starts over.
const writeAttempts = 4

// FileInfo describes a file or folder in a sandbox or on a drive.
type FileInfo struct {
	// Size is zero for a folder and for most files under /proc.
	Size       int64
	Mode       fs.FileMode
	ModifiedAt time.Time

	// The rest is set by Lstat and ReadDir, and by Stat unless the guest's agent is
	// too old. Name and a link's Target are exact, even if they are not UTF-8.
	Name, Target string
	// Entry is the reply itself, which also has the owners.
	Entry *schemas.FileEntry
}

// specialBits pairs Unix's upper permission bits with Go's.
var specialBits = map[uint32]fs.FileMode{0o4000: fs.ModeSetuid, 0o2000: fs.ModeSetgid, 0o1000: fs.ModeSticky}

func fileMode(bits uint32) fs.FileMode {
	mode := fs.FileMode(bits).Perm()
	for unix, bit := range specialBits {
		if bits&unix != 0 {
			mode |= bit
		}
	}
	return mode
}

func unixMode(mode fs.FileMode) uint32 {
	bits := uint32(mode.Perm())
	for unix, bit := range specialBits {
		if mode&bit != 0 {
			bits |= unix
		}
	}
	return bits
}

func fileInfo(piece schemas.ReadReply) FileInfo {
	info := FileInfo{Size: piece.Size, Mode: fileMode(piece.Mode), ModifiedAt: piece.ModifiedAt}
	if piece.Dir {
		info.Mode |= fs.ModeDir
	}
	return info
}

// ReadFile copies a file of any size to w. If the file changes on the way, the
// error is [schemas.CodeInterrupted] and w holds a part of the old contents.
func (s *Sandbox) ReadFile(ctx context.Context, path string, w io.Writer) (FileInfo, error) {
	return s.download(ctx, schemas.ReadRequest{Path: path}, w, asItIs)
}

// ReadTar copies a folder's contents to w as a tar. The guest makes the tar,
// so unpack it with no more trust than the guest deserves. After
// [schemas.CodeInterrupted], start again with an empty w.
func (s *Sandbox) ReadTar(ctx context.Context, path string, w io.Writer) (FileInfo, error) {
	return s.download(ctx, schemas.ReadRequest{Path: path, Tar: true, Transfer: rand.Text()}, w, asItIs)
}

func asItIs[Request any](req Request) any { return req }

// download and upload send what wire makes of each piece's request.
func (s *paths) download(ctx context.Context, req schemas.ReadRequest, w io.Writer, wire func(schemas.ReadRequest) any) (info FileInfo, err error) {
	var version uint64
	for x := s.exchange(); ; {
		piece, err := call[schemas.ReadReply](ctx, x, s.command(schemas.VerbRead, wire(req)))
		if err != nil {
			return info, err
		}
		if req.Offset == 0 {
			info, version = fileInfo(piece), piece.Version
		}
		data := protocol.Join(piece.Data, piece.DataBase64)
		switch {
		case piece.More && piece.Next <= req.Offset:
			return info, schemas.Errorf(schemas.CodeInternal, "the read of %s makes no progress at byte %d", req.Path, req.Offset)
		case req.Tar:
		case piece.Dir:
			return info, schemas.Errorf(schemas.CodeInvalid, "%s is a folder: read it as a tar", req.Path)
		case piece.Size != info.Size || piece.Version != version || !piece.ModifiedAt.Equal(info.ModifiedAt):
			return info, schemas.Errorf(schemas.CodeInterrupted, "%s changed while it was being read: try again, or read a copy of it", req.Path)
		}
		if len(data) > 0 {
			if _, err := w.Write(data); err != nil {
				return info, err
			}
		}
		if req.Offset = piece.Next; !piece.More {
			return info, nil
		}
	}
}

// WriteFile stores all of r as a file, which appears whole or not at all. Mode
// zero keeps the mode of the file that it replaces, and gives a new one 0644.
//
// If a recovery loses the pieces sent so far, it starts again where r is an
// [io.Seeker], and otherwise returns [schemas.CodeInterrupted].
func (s *Sandbox) WriteFile(ctx context.Context, path string, r io.Reader, mode fs.FileMode, opts ...CallOption) (schemas.WriteReply, error) {
	return s.upload(ctx, schemas.WriteRequest{Path: path, Mode: unixMode(mode)}, r, opts, asItIs)
}

// WriteTar unpacks the tar in r into the folder at path. A failure may leave a
// part of it unpacked. It starts again as [Sandbox.WriteFile] does.
func (s *Sandbox) WriteTar(ctx context.Context, path string, r io.Reader, opts ...CallOption) (schemas.WriteReply, error) {
	return s.upload(ctx, schemas.WriteRequest{Path: path, Tar: true}, r, opts, asItIs)
}

func (s *paths) upload(ctx context.Context, req schemas.WriteRequest, r io.Reader, opts []CallOption, wire func(schemas.WriteRequest) any) (schemas.WriteReply, error) {
	rewind := rewinder(r)
	x := s.exchange()
	for attempt := 1; ; attempt++ {
		reply, err := s.sendPieces(ctx, x, req, bufio.NewReaderSize(r, schemas.MaxPiece+1), opts, wire)
		if schemas.CodeOf(err) != schemas.CodeInterrupted || attempt == writeAttempts || !rewind() {
			return reply, err
		}
	}
}

// rewinder returns a function that puts r back where it is now, if it can.
func rewinder(r io.Reader) func() bool {
	if seeker, ok := r.(io.Seeker); ok {
		if start, err := seeker.Seek(0, io.SeekCurrent); err == nil {
			return func() bool {
				_, err := seeker.Seek(start, io.SeekStart)
				return err == nil
			}
		}
	}
	return func() bool { return false }
}

func (s *paths) sendPieces(ctx context.Context, x *exchange, req schemas.WriteRequest, r *bufio.Reader, opts []CallOption, wire func(schemas.WriteRequest) any) (schemas.WriteReply, error) {
	for {
		// One byte of lookahead tells whether this piece is the last.
		data, err := r.Peek(schemas.MaxPiece + 1)
		if err != nil && !errors.Is(err, io.EOF) {
			return schemas.WriteReply{}, err
		}
		if req.More = len(data) > schemas.MaxPiece; req.More {
			data = protocol.TrimRune(data[:schemas.MaxPiece])
		}
		// A lone piece has no transfer, so that a repeat under the caller's key is the same request.
		if req.More && req.Transfer == "" {
			req.Transfer = rand.Text()
		}
		req.Data, req.DataBase64 = protocol.Split(data)
		cmd := s.command(schemas.VerbWrite, wire(req))
		if cmd = cmd.changing(opts); req.More && cmd.key == "" {
			cmd.keyed = false // only a caller's own key can have been used before
		}
		reply, err := call[schemas.WriteReply](ctx, x, cmd)
		if err != nil || !req.More {
			return reply, err
		}
		n, _ := r.Discard(len(data)) // they are buffered
		req.Offset += int64(n)
	}
}
