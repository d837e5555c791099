package flagtype

import (
	"bytes"
	"encoding/json"
	"io"
	"os"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/schemas"
)

// JSON reads an argument that is JSON, or "-" for stdin, or @FILE. Text that no JSON
// begins like is a string, since a shell takes the quotes off "yes". A .json file has to be JSON.
func JSON(arg string, stdin io.Reader) (schemas.Value, error) {
	data, mustBeJSON := []byte(arg), strings.HasPrefix(arg, "@") && strings.HasSuffix(strings.ToLower(arg), ".json")
	if path, isFile := strings.CutPrefix(arg, "@"); isFile {
		f, err := os.Open(path)
		if err != nil {
			return nil, schemas.Errorf(schemas.CodeInvalid, `cannot read the value: %v; write text that starts with @ like '"some text"'`, err)
		}
		defer f.Close()
		stdin, arg = f, "-"
	}
	if arg == "-" {
		var err error
		// UTF-16 takes twice the room.
		if data, err = io.ReadAll(io.LimitReader(stdin, 2*protocol.MaxBody+1)); err != nil {
			return nil, schemas.Errorf(schemas.CodeInvalid, "cannot read the value: %v", err)
		} else if len(data) > 2*protocol.MaxBody {
			return nil, schemas.Errorf(schemas.CodeTooLarge, "the value is over the limit of %v", schemas.Size(schemas.MaxPiece))
		}
	}
	data = bytes.TrimSpace(protocol.StripByteOrderMark(data))
	switch text := string(data); {
	case !utf8.Valid(data):
		return nil, schemas.Errorf(schemas.CodeInvalid, "the value is not valid UTF-8")
	case text == "":
		return nil, schemas.Errorf(schemas.CodeInvalid, `the value is empty: write null, or '""' for empty text`)
	case json.Valid(data):
		return data, nil
	case slices.Contains([]string{"true", "false", "null"}, strings.ToLower(text)):
		return bytes.ToLower(data), nil
	case !mustBeJSON && strings.IndexAny(text, `{["'“‘`) != 0:
		return protocol.Marshal(text)
	}
	return nil, schemas.Errorf(schemas.CodeInvalid, `the value is not JSON: %v; write it like '{"ok":true}' or '"some text"'`, json.Unmarshal(data, new(any)))
}
