package test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/internal/schematest"
	"github.com/sandstate/sandstate/schemas"
)

// box is a sandbox whose helpers fail the test on an error.
type box struct {
	*client.Sandbox
	w       *world
	address schemas.Address
}

func (w *world) box(name string) *box {
	return &box{w.client.Sandbox(name), w, schemas.Address{Namespace: schemas.DefaultNamespace, Kind: schemas.KindSandbox, Name: name}}
}

// small fills in the defaults of tests.
func small(req schemas.CreateRequest) schemas.CreateRequest {
	req.Image, req.Memory, req.Disk = cmp.Or(req.Image, "tiny"), cmp.Or(req.Memory, 256<<20), cmp.Or(req.Disk, 2<<30)
	return req
}

func (w *world) create(name string, req schemas.CreateRequest) *box {
	w.t.Helper()
	b := w.box(name)
	_, err := b.Create(w.ctx, small(req))
	require.NoError(w.t, err)
	return b
}

func shell(script string) schemas.ExecRequest {
	return schemas.ExecRequest{Argv: []string{"sh", "-c", script}}
}

func (b *box) try(script string, opts ...client.CallOption) (schemas.Output, error) {
	return b.Exec(b.w.ctx, shell(script), client.Streams{}, opts...)
}

// sh runs a script that must succeed, and returns its output, trimmed.
func (b *box) sh(script string) string {
	b.w.t.Helper()
	out, err := b.try(script)
	require.NoError(b.w.t, err, script)
	require.Zero(b.w.t, *out.ExitCode, "%s: %s", script, out.Stderr)
	return strings.TrimSpace(out.Stdout)
}

func (b *box) detach(req schemas.ExecRequest) *client.Process {
	b.w.t.Helper()
	req.Detach = true
	p, err := b.Start(b.w.ctx, req)
	require.NoError(b.w.t, err)
	return p
}

func (b *box) get() schemas.Sandbox {
	b.w.t.Helper()
	s, err := b.Get(b.w.ctx)
	require.NoError(b.w.t, err)
	return s
}

func (b *box) pause() schemas.Sandbox {
	b.w.t.Helper()
	s, err := b.Pause(b.w.ctx)
	require.NoError(b.w.t, err)
	return s
}

func (b *box) remove() {
	b.w.t.Helper()
	s, err := b.Remove(b.w.ctx)
	require.NoError(b.w.t, err)
	require.Equal(b.w.t, schemas.StateDeleted, s.State)
}

// startCounter starts a process that holds a count in its memory alone.
func (b *box) startCounter() *client.Process {
	b.w.t.Helper()
	b.sh("mkfifo ask tell; : >steps")
	return b.detach(shell("n=0; while read -r add <ask; do n=$((n+add)); echo $n >tell; done"))
}

// step raises the count, and notes it in a file.
const step = "echo 1 >ask; cat tell | tee -a steps"

// requireSteps checks that memory and disk both show exactly n steps.
func (b *box) requireSteps(n int) {
	b.w.t.Helper()
	want := []string{fmt.Sprint(n)}
	for i := range n {
		want = append(want, fmt.Sprint(i+1))
	}
	require.Equal(b.w.t, want, strings.Fields(b.sh("echo 0 >ask; cat tell steps")))
}

type event struct {
	events.Event
	schemas.SandboxEvent
}

// history returns the events, each checked against its schema.
func (b *box) history() (all []event) {
	b.w.t.Helper()
	for raw, err := range b.Events(b.w.ctx, 0) {
		require.NoError(b.w.t, err)
		all = append(all, decodeEvent(b.w.t, raw))
	}
	return all
}

func decodeEvent(t testing.TB, raw []byte) event {
	t.Helper()
	require.NoError(t, schematest.ValidateEvent(raw))
	return parseEvent(t, raw)
}

func parseEvent(t testing.TB, raw []byte) (e event) {
	t.Helper()
	var err error
	e.Event, err = events.Decode(raw)
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(e.Data, &e.SandboxEvent))
	return e
}

func (b *box) eventsOf(eventType string) (found []event) {
	b.w.t.Helper()
	for _, e := range b.history() {
		if e.Type == eventType {
			found = append(found, e)
		}
	}
	return found
}

// awaitEvent returns the nth event of a type, counting from one. It wakes nothing.
func (b *box) awaitEvent(eventType string, n int) event {
	b.w.t.Helper()
	await(b.w.t, fmt.Sprintf("%s event %d", eventType, n), func() bool { return len(b.eventsOf(eventType)) >= n })
	return b.eventsOf(eventType)[n-1]
}

// request sends a command as the nats CLI does, and checks the reply against
// its schema. header holds names and values in turn.
func (b *box) request(verb, body string, header ...string) *nats.Msg {
	b.w.t.Helper()
	reply := b.w.request(b.address.CommandSubject(verb), body, header...)
	require.NoError(b.w.t, schematest.ValidateReply(schemas.KindSandbox, verb, reply.Data))
	return reply
}

func (w *world) request(subject, body string, header ...string) *nats.Msg {
	w.t.Helper()
	msg := &nats.Msg{Subject: subject, Data: []byte(body), Header: nats.Header{}}
	for i := 0; i < len(header); i += 2 {
		msg.Header.Add(header[i], header[i+1])
	}
	reply, err := w.conn.RequestMsgWithContext(w.ctx, msg)
	require.NoError(w.t, err)
	return reply
}

// decode reads a reply that must not be an error.
func decode[T any](t testing.TB, reply *nats.Msg) (v T) {
	t.Helper()
	require.Empty(t, reply.Header.Get("Nats-Service-Error"))
	require.NoError(t, json.Unmarshal(reply.Data, &v))
	return v
}

// failure reads a reply that must be an error.
func failure(t testing.TB, reply *nats.Msg) error {
	t.Helper()
	var body schemas.ErrorReply
	require.NoError(t, json.Unmarshal(reply.Data, &body))
	require.NotNil(t, body.Error, "%s", reply.Data)
	require.Equal(t, string(body.Error.Code), reply.Header.Get("Nats-Service-Error-Code"))
	require.NotEmpty(t, reply.Header.Get("Nats-Service-Error"))
	return body.Error
}

func requireCode(t testing.TB, want schemas.Code, err error) {
	t.Helper()
	require.Equal(t, want, schemas.CodeOf(err), "the error is: %v", err)
}

// background runs f, and returns a function that waits for its result.
func background[T any](f func() (T, error)) func() (T, error) {
	var value T
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		value, err = f()
	}()
	return func() (T, error) {
		<-done
		return value, err
	}
}
