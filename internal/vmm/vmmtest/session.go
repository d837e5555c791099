package vmmtest

import (
	"context"
	"crypto/rand"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/guestlink"
	"github.com/sandstate/sandstate/internal/guestproto"
)

// session runs commands in a guest, and fails the test on an error.
type session struct {
	t     *testing.T
	ctx   context.Context
	guest *guestlink.Client
}

// spawn starts a shell script, and returns its id.
func (v *session) spawn(script string, openStdin bool) string {
	spec := guestproto.Spec{ID: rand.Text(), Argv: []string{"sh", "-c", script}, OpenStdin: openStdin, Lossless: true}
	require.NoError(v.t, v.guest.Start(v.ctx, spec))
	return spec.ID
}

// sh runs a script that must succeed, and returns its trimmed output.
func (v *session) sh(script string) string {
	v.t.Helper()
	id := v.spawn(script, false)
	process, err := v.guest.Wait(v.ctx, id)
	require.NoError(v.t, err)
	record, err := v.guest.Record(v.ctx, id)
	require.NoError(v.t, err)
	require.Zero(v.t, process.ExitCode, "%s: %s", script, record.Stderr)
	return strings.TrimSpace(string(record.Stdout))
}

// startCounter starts a process whose count exists only in its memory.
func (v *session) startCounter() {
	v.sh("mkfifo /ask /answer")
	v.spawn("n=0; while read line </ask; do n=$((n+1)); echo $n >/answer; done", false)
}

const askCounter = "echo >/ask; cat /answer"

// count returns the counter's next value.
func (v *session) count() string { return v.sh(askCounter) }
