package protocol

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/sandstate/sandstate/schemas"
)

// MaxBody bounds a command, and the variable part of a reply. It leaves room
// for headers within NATS's default payload limit of 1 MiB.
const MaxBody = 768 << 10

// Marshal encodes v without HTML escapes, which would inflate text sixfold and
// change the bytes of embedded events.
func Marshal(v any) ([]byte, error) {
	var buf bytes.Buffer
	enc := json.NewEncoder(&buf)
	enc.SetEscapeHTML(false)
	if err := enc.Encode(v); err != nil {
		return nil, err
	}
	return bytes.TrimSuffix(buf.Bytes(), []byte("\n")), nil
}

// Decode reads a command's body into the struct that v points to. An empty
// body leaves v as it is. Whatever encoding/json would drop or alter in
// silence is refused.
func Decode(body []byte, v any) error {
	if len(body) > MaxBody {
		return schemas.Errorf(schemas.CodeTooLarge, "the command is %d bytes and the limit is %d: send large data in pieces", len(body), MaxBody)
	}
	body = bytes.TrimSpace(StripByteOrderMark(body))
	if len(body) == 0 {
		return nil
	}
	if !utf8.Valid(body) || hasLoneSurrogate(body) {
		return schemas.Errorf(schemas.CodeInvalid, "the command is not valid UTF-8: put binary data in a _base64 field")
	}
	dec := json.NewDecoder(bytes.NewReader(body))
	dec.DisallowUnknownFields()
	if err := dec.Decode(v); err != nil {
		return explain(err, v)
	}
	if _, err := dec.Token(); !errors.Is(err, io.EOF) {
		return schemas.Errorf(schemas.CodeInvalid, "malformed JSON: more follows the object")
	}
	return checkStrict(body, v)
}

// StripByteOrderMark also converts UTF-16, which is what PowerShell saves.
func StripByteOrderMark(body []byte) []byte {
	for _, order := range []binary.ByteOrder{binary.LittleEndian, binary.BigEndian} {
		if len(body) >= 2 && len(body)%2 == 0 && order.Uint16(body) == 0xfeff {
			units := make([]uint16, len(body)/2-1)
			for i := range units {
				units[i] = order.Uint16(body[2+2*i:])
			}
			if runes := utf16.Decode(units); slices.Equal(utf16.Encode(runes), units) {
				return []byte(string(runes))
			}
		}
	}
	return bytes.TrimPrefix(body, []byte("\xef\xbb\xbf"))
}

func hasLoneSurrogate(body []byte) bool {
	escape := func(b []byte) rune {
		if len(b) < 6 || b[0] != '\\' || b[1] != 'u' {
			return 0
		}
		n, _ := strconv.ParseUint(string(b[2:6]), 16, 16) // the decoder reports a bad escape
		return rune(n)
	}
	for {
		i := bytes.IndexByte(body, '\\')
		if i < 0 || i+2 > len(body) {
			return false
		}
		size := 2
		if r := escape(body[i:]); utf16.IsSurrogate(r) {
			if utf16.DecodeRune(r, escape(body[i+6:])) == utf8.RuneError {
				return true
			}
			size = 12
		}
		body = body[i+size:]
	}
}

func explain(err error, v any) error {
	if _, ok := errors.AsType[*schemas.Error](err); ok {
		return err
	}
	if e, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		if e.Field == "" {
			return schemas.Errorf(schemas.CodeInvalid, "the command must be a JSON object, not %.40s", e.Value)
		}
		return schemas.Errorf(schemas.CodeInvalid, "field %.80q must be %s, not %.40s", e.Field, describe(e.Type), e.Value)
	}
	if e, ok := errors.AsType[*json.SyntaxError](err); ok {
		return schemas.Errorf(schemas.CodeInvalid, "malformed JSON at byte %d: %v", e.Offset, e)
	}
	if name, ok := strings.CutPrefix(err.Error(), "json: unknown field "); ok {
		return schemas.Errorf(schemas.CodeInvalid, "unknown field %.80s: this verb takes %s", name, fieldNames(v))
	}
	return schemas.Errorf(schemas.CodeInvalid, "malformed JSON: %.200v", err)
}

func describe(t reflect.Type) string {
	switch t.Kind() {
	case reflect.String:
		return "a string"
	case reflect.Bool:
		return "true or false"
	case reflect.Slice:
		if t.Elem().Kind() == reflect.Uint8 {
			return "a string in base64"
		}
		return "an array"
	case reflect.Map, reflect.Struct:
		return "an object"
	default:
		return "a whole number in range"
	}
}

func fieldNames(v any) string {
	var names []string
	for _, f := range reflect.VisibleFields(reflect.TypeOf(v).Elem()) {
		if name, _, _ := strings.Cut(f.Tag.Get("json"), ","); name != "" {
			names = append(names, name)
		}
	}
	if len(names) == 0 {
		return "no fields"
	}
	return strings.Join(names, ", ")
}

// Split puts data into the text or the base64 field of a pair. It is text if
// JSON carries it unaltered and not much longer than base64 would.
func Split(data []byte) (text string, raw []byte) {
	size := len(data)
	for _, b := range data {
		switch {
		case b == '\n', b == '\r', b == '\t', b == '"', b == '\\':
			size++
		case b < ' ':
			size += 5
		}
	}
	size += 3 * (bytes.Count(data, []byte("\u2028")) + bytes.Count(data, []byte("\u2029")))
	if size > base64.StdEncoding.EncodedLen(len(data))+16<<10 || !utf8.Valid(data) {
		return "", data
	}
	return string(data), nil
}

// Join returns the bytes that a text and base64 pair holds.
func Join(text string, raw []byte) []byte {
	if len(raw) > 0 {
		return raw
	}
	return []byte(text)
}

// TrimRune drops the start of a character from the end of a piece of text, so
// that the piece stays text and the character opens the next one.
func TrimRune(piece []byte) []byte {
	for n := len(piece) - 1; n > 0 && n > len(piece)-utf8.UTFMax; n-- {
		if utf8.RuneStart(piece[n]) {
			if !utf8.FullRune(piece[n:]) && utf8.Valid(piece[:n]) {
				return piece[:n]
			}
			break
		}
	}
	return piece
}

// WireError converts any error to the form that replies carry, keeping the
// context that was wrapped around it.
func WireError(err error) *schemas.Error {
	wire := schemas.Error{Code: schemas.CodeOf(err)}
	if e, ok := errors.AsType[*schemas.Error](err); ok {
		wire = *e
	}
	wire.Message = err.Error()
	if len(wire.Message) > 4096 {
		wire.Message = string(TrimRune([]byte(wire.Message[:4096])))
	}
	return &wire
}
