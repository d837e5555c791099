package client_test

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/hosttest"
	"github.com/sandstate/sandstate/schemas"
)

func TestListReadsEveryPage(t *testing.T) {
	w := newWorld(t)
	pages := map[string]schemas.SandboxList{
		"":  {Sandboxes: []schemas.Sandbox{{Name: "a"}}, Next: "a"},
		"a": {Next: "m"}, // a page may have no match
		"m": {Sandboxes: []schemas.Sandbox{{Name: "z"}}},
	}
	labels := map[string]string{"team": "x"}
	hosttest.On(w.host, schemas.VerbList, func(req schemas.ListRequest, _ int) (schemas.SandboxList, error) {
		assert.Equal(t, labels, req.Labels)
		return pages[req.After], nil
	})
	list, err := w.client.Sandboxes(t.Context(), labels)
	require.NoError(t, err)
	assert.Equal(t, []schemas.Sandbox{{Name: "a"}, {Name: "z"}}, list)
}

func TestEventsComeUnalteredAndFollowGoesOn(t *testing.T) {
	w := newWorld(t)
	idle := 2
	hosttest.On(w.host, schemas.VerbEvents, func(req schemas.EventsRequest, _ int) (schemas.EventList, error) {
		switch {
		case req.After == 4:
			return schemas.EventList{Events: []json.RawMessage{[]byte(`{"z":"<5>","a":1.0}`)}, Next: 5, More: true}, nil
		case req.After == 5:
			return schemas.EventList{Events: []json.RawMessage{[]byte(`6`)}, Next: 6}, nil
		case idle > 0:
			idle--
			return schemas.EventList{}, nil
		}
		return schemas.EventList{}, schemas.Errorf(schemas.CodeCorrupt, "event %d is missing", req.After+1)
	})
	var got []string
	for event, err := range w.web.Events(t.Context(), 4) {
		require.NoError(t, err)
		got = append(got, string(event))
	}
	assert.Equal(t, []string{`{"z":"<5>","a":1.0}`, `6`}, got)

	got = nil
	for event, err := range w.web.FollowEvents(t.Context(), 5) {
		if err != nil {
			event = []byte(err.Error())
		}
		got = append(got, string(event))
	}
	assert.Equal(t, []string{"6", "event 7 is missing"}, got)
}

func TestOtherListsReadEveryPage(t *testing.T) {
	w := newWorld(t)
	// The lists share a verb, so each page has an item of every kind.
	hosttest.On(w.host, schemas.VerbList, func(req schemas.PageRequest, _ int) (map[string]any, error) {
		items := []map[string]string{{"name": req.After + "x"}}
		return map[string]any{"volumes": items, "images": items, "sandboxes": items, "next": map[string]string{"": "a"}[req.After]}, nil
	})
	volumes, err := w.client.Volumes(t.Context())
	require.NoError(t, err)
	assert.Equal(t, []schemas.Volume{{Name: "x"}, {Name: "ax"}}, volumes)
	images, err := w.client.Images(t.Context())
	require.NoError(t, err)
	assert.Equal(t, []schemas.Image{{Name: "x"}, {Name: "ax"}}, images)
	usage, err := w.client.Usage(t.Context())
	require.NoError(t, err)
	assert.Equal(t, []schemas.Usage{{Name: "x"}, {Name: "ax"}}, usage)
}

func TestListThatFailsHalfwayGivesNothing(t *testing.T) {
	w := newWorld(t)
	hosttest.Script[schemas.PageRequest](w.host, schemas.VerbList, schemas.VolumeList{Volumes: []schemas.Volume{{Name: "a"}}, Next: "a"}, errLost)
	list, err := w.client.Volumes(t.Context())
	assert.Equal(t, errLost, err)
	assert.Nil(t, list)
}

func TestDiffAsksOnlyForThePagesThatAreRead(t *testing.T) {
	w := newWorld(t)
	hosttest.On(w.host, schemas.VerbDiff, func(req schemas.DiffRequest, _ int) (schemas.Diff, error) {
		assert.Equal(t, "clean", req.Checkpoint)
		switch req.After {
		case "":
			return schemas.Diff{Changes: []schemas.FileChange{{Path: "/a"}, {Path: "/b"}}, Next: "second"}, nil
		case "second":
			return schemas.Diff{Changes: []schemas.FileChange{{Path: "/c"}}, Next: "third"}, nil
		}
		return schemas.Diff{}, errLost
	})
	diff := w.web.Diff(t.Context(), "clean")
	for change, err := range diff {
		require.NoError(t, err)
		assert.Equal(t, "/a", change.Path)
		break
	}
	assert.NotContains(t, requests[schemas.DiffRequest](t, w.host, schemas.VerbDiff), schemas.DiffRequest{Checkpoint: "clean", After: "second"})

	var got []string
	for change, err := range diff {
		if err != nil {
			change.Path = err.Error()
		}
		got = append(got, change.Path)
	}
	assert.Equal(t, []string{"/a", "/b", "/c", errLost.Error()}, got)
}
