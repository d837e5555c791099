package mcpserver

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/schemas"
)

// maxEdited bounds a file that is edited, since that is held in memory.
const maxEdited = 16 << 20

type fileInput struct {
	target
	Path string `json:"path"`
}

type readInput struct {
	fileInput
	Line int `json:"line,omitempty" jsonschema:"the line to start at, from 1"`
}

type writeInput struct {
	fileInput
	Content string `json:"content"`
}

type editInput struct {
	fileInput
	Old string `json:"old" jsonschema:"text that the file has exactly once"`
	New string `json:"new"`
}

type folderInput struct {
	listInput
	Path string `json:"path,omitempty" jsonschema:"default where commands start"`
}

func (s *server) addFileTools() {
	// Models make calls in parallel, and of two edits to one file neither may undo the other.
	var writing sync.Mutex
	add(s, "read_file", reads, "Read a text file. If it is long, the result says at which line to go on.", s.readFile)
	add(s, "write_file", destroys, "Write a whole file, and any folder that is missing above it.", func(ctx context.Context, in writeInput) (string, error) {
		writing.Lock()
		defer writing.Unlock()
		return s.writeFile(ctx, in.fileInput, []byte(in.Content))
	})
	add(s, "edit_file", destroys, "Replace one piece of text in a file.", func(ctx context.Context, in editInput) (string, error) {
		writing.Lock()
		defer writing.Unlock()
		return s.editFile(ctx, in)
	})
	add(s, "list_files", reads, "List a folder, with the sizes of files in bytes.", func(ctx context.Context, in folderInput) (string, error) {
		return lines(s.sandbox(in.target).ReadDir(ctx, cmp.Or(in.Path, ".")), in.Skip, s.room(), func(f client.FileInfo) string {
			switch {
			case f.Mode.IsDir():
				return oneLine(f.Name) + "/"
			case f.Target != "":
				return oneLine(f.Name) + " -> " + oneLine(f.Target)
			}
			return fmt.Sprintf("%s\t%d", oneLine(f.Name), f.Size)
		})
	})
}

var errFull = errors.New("there is no room for more")

// window is a writer that passes over some lines, and then takes one byte more than its room.
type window struct {
	skip, room int
	data       []byte
}

func (w *window) Write(p []byte) (int, error) {
	rest := p
	for w.skip > 0 {
		var found bool
		if _, rest, found = bytes.Cut(rest, []byte("\n")); !found {
			return len(p), nil
		}
		w.skip--
	}
	if w.data = append(w.data, rest[:min(len(rest), w.room+1-len(w.data))]...); len(w.data) > w.room {
		return len(p), errFull
	}
	return len(p), nil
}

func (s *server) readFile(ctx context.Context, in readInput) (string, error) {
	first := max(in.Line, 1)
	w := &window{skip: first - 1, room: s.room()}
	info, err := s.sandbox(in.target).ReadFile(ctx, in.Path, w)
	switch {
	case err != nil && !errors.Is(err, errFull):
		return "", err
	case bytes.IndexByte(w.data, 0) >= 0:
		return "", schemas.Errorf(schemas.CodeInvalid, "%.200q is %d bytes that are not text: look at it with exec, as with od or base64", in.Path, info.Size)
	case len(w.data) == 0 && first > 1:
		return "", schemas.Errorf(schemas.CodeInvalid, "%.200q ends before line %d", in.Path, first)
	case len(w.data) == 0:
		return "(empty)", nil
	case err == nil:
		return valid(w.data), nil
	}
	data := w.data[:w.room]
	if end := bytes.LastIndexByte(data, '\n'); end >= 0 {
		return fmt.Sprintf("%s[the file goes on: give line=%d]", valid(data[:end+1]), first+bytes.Count(data, []byte("\n"))), nil
	}
	return fmt.Sprintf("%s\n[this line is cut, and exec can show its rest; for the next give line=%d]", valid(protocol.TrimRune(data)), first+1), nil
}

func (s *server) writeFile(ctx context.Context, in fileInput, data []byte) (string, error) {
	done, err := s.sandbox(in.target).WriteFile(ctx, in.Path, bytes.NewReader(data), 0)
	return said(err, "wrote %d bytes to %s", len(data), oneLine(done.Path))
}

func (s *server) editFile(ctx context.Context, in editInput) (string, error) {
	if in.Old == "" {
		return "", schemas.Errorf(schemas.CodeInvalid, "old is empty: give the text to replace, or use write_file")
	}
	w := &window{room: maxEdited}
	if _, err := s.sandbox(in.target).ReadFile(ctx, in.Path, w); errors.Is(err, errFull) {
		return "", schemas.Errorf(schemas.CodeTooLarge, "%.200q is over %v: change it with exec", in.Path, schemas.Size(maxEdited))
	} else if err != nil {
		return "", err
	}
	text, old, with := string(w.data), in.Old, in.New
	if !strings.Contains(text, old) && !strings.Contains(old, "\r") { // models write lines as Unix does
		old, with = strings.ReplaceAll(old, "\n", "\r\n"), strings.ReplaceAll(strings.ReplaceAll(with, "\r\n", "\n"), "\n", "\r\n")
	}
	switch at := strings.Index(text, old); {
	case at < 0:
		return "", schemas.Errorf(schemas.CodeNotFound, "%.200q does not have that text, and nothing changed", in.Path)
	case at != strings.LastIndex(text, old):
		return "", schemas.Errorf(schemas.CodeConflict, "%.200q has that text more than once, and nothing changed: give more of what is around it", in.Path)
	}
	return s.writeFile(ctx, in.fileInput, []byte(strings.Replace(text, old, with, 1)))
}
