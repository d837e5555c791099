package display

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/schemas"
)

func TestRollbackSaysWhatItCostAndHowToUndoIt(t *testing.T) {
	const undo = "to undo: sandstate rollback web undo-9 -n team\n"
	for _, tc := range []struct {
		sandbox    schemas.Sandbox
		boot, want string
	}{
		{schemas.Sandbox{State: schemas.StateRunning, Host: "a"}, schemas.BootMemory, "running on a\n"},
		{
			schemas.Sandbox{State: schemas.StateRunning, Host: "a", Detail: "a volume has changed"},
			schemas.BootCold, "running on a\nit booted cold, without its processes: a volume has changed\n",
		},
		{schemas.Sandbox{State: schemas.StateStopped}, schemas.BootCold, "stopped\nit will boot cold, without its processes\n"},
	} {
		var out strings.Builder
		tc.sandbox.Name = "web"
		require.NoError(t, Rollback(&out, schemas.Rollback{Sandbox: tc.sandbox, Checkpoint: "clean", Undo: "undo-9", Boot: tc.boot}, "-n", "team"))
		assert.Equal(t, "web is back at clean, "+tc.want+undo, out.String())
	}
}

func TestNoFileNameCanPassForAnother(t *testing.T) {
	for want, c := range map[string]schemas.FileChange{
		`/naïve "name"`:       {Path: `/naïve "name"`},
		`/srv/`:               {Path: "/srv", Type: "dir"},
		`/`:                   {Path: "/", Type: "dir"},
		`/a\nb`:               {Path: `/a\nb`},
		`"/a\nb"`:             {Path: "/a\nb"},
		`"/a\nremoved  /etc"`: {Path: "/a\nremoved  /etc"},
		`"/a "`:               {Path: "/a "},
		`"/\x1b[2J\u202e"`:    {Path: "/\x1b[2J\u202e"},
		`"/caf\xe9"`:          {Path: "/caf\ufffd", PathBase64: []byte("/caf\xe9")},
	} {
		var out strings.Builder
		c.Change = schemas.FileAdded
		require.NoError(t, Change(&out, c))
		assert.Equal(t, "added    "+want+"\n", out.String())
	}
}

func TestEventsOfCheckpointsForksAndVolumes(t *testing.T) {
	data := schemas.Mount{Volume: "data", Path: "/my data"}
	for want, d := range map[string]schemas.SandboxEvent{
		`checkpoint=clean comment="it's ok"`: {Checkpoint: &schemas.CheckpointEvent{Name: "clean", Comment: "it's ok"}},
		`running -> running checkpoint=clean undo=undo-9 boot=cold`: {
			From: schemas.StateRunning, To: schemas.StateRunning, Checkpoint: &schemas.CheckpointEvent{Name: "clean"}, Undo: "undo-9", Boot: schemas.BootCold,
		},
		`ok=false problem="no answer" ends=4`: {Verification: &schemas.Verification{Problem: "no answer"}, Unpin: 4},
		`children=a,c failed=b`:               {Children: []schemas.Child{{Name: "a"}, {Name: "b", Error: &schemas.Error{}}, {Name: "c"}}},
		`children=a`:                          {Children: []schemas.Child{{Name: "a"}}, Pin: &schemas.Pin{}, Spec: &schemas.Spec{Volumes: []schemas.Attachment{{Mount: data}}}},
		`volume="data:/my data"`:              {Volume: &data},
		`none -> paused forked_from="web at clean" volume="data:/my data"`: {
			From: schemas.StateNone, To: schemas.StatePaused,
			Spec: &schemas.Spec{Origin: &schemas.Origin{Sandbox: "web", Checkpoint: "clean"}, Volumes: []schemas.Attachment{{Mount: data}}},
		},
	} {
		assert.Equal(t, want, summary("", d))
	}
}
