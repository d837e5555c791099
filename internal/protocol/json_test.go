package protocol_test

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/schemas"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // a default, which the command line overrides
	os.Exit(m.Run())
}

func inUTF16(order binary.AppendByteOrder, text string) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + text)) {
		data = order.AppendUint16(data, unit)
	}
	return string(data)
}

func TestJSONAsEditorsSaveIt(t *testing.T) {
	const text = "{\r\n\t\"argv\": [\"é😀\", \"\\ud83d\\ude00\", \"\\\\ud83d\", \"\\ufffd\"]\r\n}\r\n"
	for _, body := range []string{text, "\ufeff" + text, inUTF16(binary.LittleEndian, text), inUTF16(binary.BigEndian, text)} {
		var r schemas.ExecRequest
		require.NoError(t, protocol.Decode([]byte(body), &r))
		require.Equal(t, []string{"é😀", "😀", `\ud83d`, "\ufffd"}, r.Argv)
	}
	for _, body := range []string{"", " \r\n", "\ufeff", "\ufeff\r\n", "{}", "null"} {
		require.NoError(t, protocol.Decode([]byte(body), new(schemas.Empty)), body)
	}
}

func TestMalformedJSONIsRefusedWithItsCause(t *testing.T) {
	loneInUTF16 := strings.Replace(inUTF16(binary.BigEndian, `{"cwd":"?"}`), "\x00?", "\xd8\x3d", 1)
	for body, text := range map[string]string{
		`{"args":["ls"]}`:             `unknown field "args": this verb takes argv, env,`,
		`{"ARGV":["ls"]}`:             `unknown field "ARGV"`,
		`{"argv":["a"],"argv":["b"]}`: `"argv" is given twice`,
		`{"env":{"A":"1","A":"2"}}`:   `"A" is given twice`,
		`{"argv":["a",null]}`:         `"argv" holds a null`,
		`{"argv":"ls"}`:               `field "argv" must be an array, not string`,
		`{"env":{"A":1}}`:             `field "env" must be a string, not number`,
		`{"detach":"yes"}`:            `field "detach" must be true or false`,
		`{"timeout":"soon"}`:          `"soon" is not a duration`,
		`{"stdin_base64":"!"}`:        `base64`,
		`{"stdin_base64":7}`:          `field "stdin_base64" must be a string in base64`,
		`["ls"]`:                      `must be a JSON object, not array`,
		`{argv:["ls"]}`:               `malformed JSON at byte 2`,
		`{"argv":["ls"`:               `malformed JSON`,
		`{"argv":["ls"]} {}`:          `more follows`,
		`{"argv":["ls"]}}`:            `more follows`,
		"{\"cwd\":\"\xff\"}":          `not valid UTF-8`,
		`{"cwd":"\ud83d"}`:            `not valid UTF-8`,
		`{"cwd":"\ude00\ud83d"}`:      `not valid UTF-8`,
		`{"cwd":"\ud83d`:              `not valid UTF-8`,
		loneInUTF16:                   `not valid UTF-8`,
		strings.Repeat("[", 100_000):  `malformed JSON`,
	} {
		err := protocol.Decode([]byte(body), new(schemas.ExecRequest))
		require.ErrorContains(t, err, text, "%.80q", body)
		require.Equal(t, schemas.CodeInvalid, schemas.CodeOf(err))
	}
	require.ErrorContains(t, protocol.Decode([]byte(`{"force":true}`), new(schemas.Empty)), `"force": this verb takes no fields`)
	require.ErrorContains(t, protocol.Decode([]byte(`{"cursor":{"stdin":1}}`), new(schemas.LogsRequest)), `unknown field "stdin"`)
}

func TestABodyIsBounded(t *testing.T) {
	require.NoError(t, protocol.Decode(bytes.Repeat([]byte(" "), protocol.MaxBody), new(schemas.Empty)))
	require.Equal(t, schemas.CodeTooLarge, schemas.CodeOf(protocol.Decode(make([]byte, protocol.MaxBody+1), new(schemas.Empty))))
}

func requireTravels(t require.TestingT, data []byte) {
	var sent, got schemas.WriteRequest
	sent.Data, sent.DataBase64 = protocol.Split(data)
	body, err := protocol.Marshal(sent)
	require.NoError(t, err)
	require.NoError(t, protocol.Decode(body, &got))
	require.True(t, bytes.Equal(data, protocol.Join(got.Data, got.DataBase64)))
}

func TestAnyBytesTravelUnaltered(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		requireTravels(t, rapid.SliceOf(rapid.Byte()).Draw(t, "bytes"))
		text := rapid.String().Draw(t, "text")
		requireTravels(t, []byte(text))
		got, _ := protocol.Split([]byte(text))
		require.Equal(t, text, got, "short text stays readable")
	})
}

func TestAFullPieceOfAnythingFitsInABody(t *testing.T) {
	for _, unit := range []string{"a", "\x00", "\n", `"`, `\`, "<", "\x7f", "\b", "\xff", "\u2028", "ab\n", "abcdefghijklm\x01"} {
		requireTravels(t, bytes.Repeat([]byte(unit), schemas.MaxPiece/len(unit)))
	}
}

func TestTextCutAnywhereStaysText(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := []byte("a" + rapid.String().Draw(t, "text"))
		cut := rapid.IntRange(1, len(text)).Draw(t, "cut")
		piece := protocol.TrimRune(text[:cut])
		require.True(t, utf8.Valid(piece) && utf8.Valid(text[len(piece):]))
		require.Less(t, cut-len(piece), utf8.UTFMax)
	})
	for _, piece := range []string{"", "\xe2\x82", "\xff\xe2\x82"} {
		require.Equal(t, piece, string(protocol.TrimRune([]byte(piece))), "nothing is gained by holding these back")
	}
}

func TestEmbeddedEventsKeepTheirBytes(t *testing.T) {
	const event = "{\"z\":\"<a&b>\u2028\\u003c\",\"a\":1.0}"
	body, err := protocol.Marshal(schemas.EventList{Events: []json.RawMessage{[]byte(event)}})
	require.NoError(t, err)
	require.Contains(t, string(body), event)
}

func TestAWireErrorKeepsCodeAndContextAndIsBounded(t *testing.T) {
	cause := &schemas.Error{Code: schemas.CodeInterrupted, Message: "gone", Offset: new(int64(7))}
	require.Equal(t, &schemas.Error{Code: cause.Code, Message: "write: gone", Offset: cause.Offset}, protocol.WireError(fmt.Errorf("write: %w", cause)))
	require.Equal(t, "gone", cause.Message)
	long := protocol.WireError(errors.New(strings.Repeat("€", 5000)))
	require.Equal(t, &schemas.Error{Code: schemas.CodeInternal, Message: strings.Repeat("€", 4096/3)}, long)
}
