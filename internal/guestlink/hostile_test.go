package guestlink_test

import (
	"context"
	"net"
	"strings"
	"testing"
	"unicode"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/codec"
	"github.com/sandstate/sandstate/internal/guestlink"
	gp "github.com/sandstate/sandstate/internal/guestproto"
	"github.com/sandstate/sandstate/internal/link"
	"github.com/sandstate/sandstate/schemas"
)

func connect(t *testing.T, answer func(gp.Method) link.Message) *guestlink.Client {
	server := link.NewServer(func(_ context.Context, m link.Message) link.Message { return answer(gp.Method(m.Code)) })
	c := guestlink.New(func(context.Context) (net.Conn, error) {
		near, far := net.Pipe()
		go func() { _ = server.Serve(far) }()
		return near, nil
	})
	t.Cleanup(c.Close)
	return c
}

func reply(t testing.TB, v any) link.Message {
	body, err := codec.Marshal(v)
	require.NoError(t, err)
	if _, failed := v.(gp.Error); failed {
		return link.Message{Code: gp.ReplyError, Body: body}
	}
	return link.Message{Body: body}
}

func errOf[T any](_ T, err error) error { return err }

var calls = map[string]func(context.Context, *guestlink.Client) error{
	"ping":      func(ctx context.Context, c *guestlink.Client) error { return c.Ping(ctx) },
	"processes": func(ctx context.Context, c *guestlink.Client) error { return errOf(c.Processes(ctx)) },
	"wait":      func(ctx context.Context, c *guestlink.Client) error { return errOf(c.Wait(ctx, "p")) },
	"record":    func(ctx context.Context, c *guestlink.Client) error { return errOf(c.Record(ctx, "p")) },
	"stdin":     func(ctx context.Context, c *guestlink.Client) error { return c.Stdin(ctx, "p", 5, nil, true) },
	"output": func(ctx context.Context, c *guestlink.Client) error {
		return errOf(c.Output(ctx, gp.OutputRequest{ID: "p", Limit: 2}))
	},
	"write": func(ctx context.Context, c *guestlink.Client) error {
		return errOf(c.Write(ctx, gp.WriteRequest{Offset: 5}))
	},
	"read": func(ctx context.Context, c *guestlink.Client) error {
		return errOf(c.Read(ctx, gp.ReadRequest{Limit: 2}))
	},
}

var exited = gp.Status{Process: gp.Process{ID: "p", Exited: true}, Stdout: gp.Span{End: 4}}

func TestRepliesThatDoNotFitTheRequestAreRefused(t *testing.T) {
	for _, c := range []struct {
		call  string
		reply any
	}{
		{"ping", "text"},
		{"processes", gp.ProcessList{Processes: make([]gp.Process, 1000)}},
		{"processes", gp.ProcessList{Processes: []gp.Process{{ID: "\x1b[2J"}}}},
		{"wait", gp.Process{ID: "other", Exited: true}},
		{"wait", gp.Process{ID: "p"}},
		{"wait", gp.Process{ID: "p", Exited: true, ExitCode: 256}},
		{"record", gp.Status{Process: exited.Process, Stdout: gp.Span{End: 1 << 40}}},
		{"record", gp.Status{Process: exited.Process, Marks: gp.Marks{{Epoch: 1, Stdout: 1}}}},
		{"record", gp.Output{}},
		{"output", gp.Output{Stdout: []byte("abc"), Next: gp.Cursor{Stdout: 3}}},
		{"output", gp.Output{Stdout: []byte("ab"), Next: gp.Cursor{Stdout: 4}}},
		{"output", gp.Output{Stdout: []byte("ab"), StdoutSkipped: -1, Next: gp.Cursor{Stdout: 1}}},
		{"stdin", gp.Error{Code: gp.CodeInterrupted}},
		{"write", gp.Error{Code: gp.CodeInterrupted, Offset: new(int64(6))}},
		{"write", gp.WriteResult{Size: 6}},
		{"read", gp.ReadResult{Data: []byte("abc")}},
		{"read", gp.ReadResult{More: true}},
		{"read", gp.ReadResult{Size: -1}},
	} {
		bad, status := reply(t, c.reply), reply(t, exited)
		_, isPiece := c.reply.(gp.Output)
		err := calls[c.call](t.Context(), connect(t, func(m gp.Method) link.Message {
			if isPiece && m == gp.MethodPoll {
				return status
			}
			return bad
		}))
		require.ErrorContains(t, err, "malformed", "%s: %+v", c.call, c.reply)
		require.Equal(t, schemas.CodeInternal, schemas.CodeOf(err))
	}
}

func FuzzErrorsAreCodedBoundedAndPrintable(f *testing.F) {
	for _, v := range []any{
		gp.Error{Code: "corrupt", Message: "a guest cannot declare the store damaged"},
		gp.Error{Code: gp.CodeInvalid, Message: strings.Repeat("\x1b[2J\u202e\xff\né", 1000)},
		gp.Error{},
		exited,
	} {
		m := reply(f, v)
		f.Add(m.Code, m.Body)
	}
	f.Add(uint16(0), []byte{0xdd, 0xff, 0xff, 0xff, 0xff})
	f.Add(uint16(7), []byte{})
	f.Fuzz(func(t *testing.T, code uint16, body []byte) {
		c := connect(t, func(gp.Method) link.Message { return link.Message{Code: code, Body: body} })
		for _, call := range calls {
			err := call(t.Context(), c)
			if err == nil {
				continue
			}
			var e *schemas.Error
			require.ErrorAs(t, err, &e)
			require.NotEqual(t, schemas.CodeCorrupt, e.Code)
			require.NotEmpty(t, e.Message)
			require.Less(t, len(e.Message), 1200)
			require.False(t, strings.ContainsFunc(e.Message, func(r rune) bool { return !unicode.IsGraphic(r) }), "%q", e.Message)
		}
	})
}
