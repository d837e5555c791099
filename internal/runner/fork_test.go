package runner_test

import (
	"testing"

	"github.com/sandstate/sandstate/schemas"
)

// A collection may have begun to erase what the origin kept.
func TestAForkWhoseOriginWentMeanwhileIsUndoneEvenIfItWasClaimed(t *testing.T) {
	w := newWorld(t)
	other := w.another()
	w.begin("origin", "")
	w.beforeAppend = func() {
		other.must("origin", schemas.VerbRemove, &schemas.Empty{})
		w.beforeAppend = func() { other.claim("fork") } // just before the undoing
	}
	w.refuses(schemas.CodeInterrupted, "origin", schemas.VerbFork, &schemas.RunForkRequest{Name: "fork"})
	w.refuses(schemas.CodeNotFound, "fork", schemas.VerbGet, &schemas.RunGetRequest{})
}
