// Package record stores what the log must not hold: arguments, environment
// values, input and output. Events name these objects, which can be erased.
package record

import (
	"context"

	"github.com/sandstate/sandstate/internal/document"
	"github.com/sandstate/sandstate/internal/guestproto"
	"github.com/sandstate/sandstate/objectstore"
	"github.com/sandstate/sandstate/schemas"
)

var (
	requests = document.Kind[Request]{Name: "request", Version: 1}
	outputs  = document.Kind[guestproto.Record]{Name: "output", Version: guestproto.RecordVersion}
)

// Request describes a create, an exec, a write or a preview. It is a permanent format.
type Request struct {
	Version int64 `msgpack:"version"`
	// Digest is of the whole request, to tell a retry from a reused key.
	Digest string `msgpack:"digest"`
	// Env is a create's environment.
	Env map[string]string `msgpack:"env,omitempty"`
	// Exec has no ID. It has its input only if it may have to run again.
	Exec *guestproto.Spec `msgpack:"exec,omitempty"`
	// Token is the secret of a preview's link.
	Token string `msgpack:"token,omitempty"`
}

// PutRequest stores r and returns its id.
func PutRequest(ctx context.Context, store *objectstore.Store, owner string, r Request) (string, error) {
	r.Version = requests.Version
	return requests.Put(ctx, store, owner, r)
}

// GetRequest loads a request.
func GetRequest(ctx context.Context, store *objectstore.Store, id string) (Request, error) {
	return requests.Get(ctx, store, id)
}

// PutOutput stores an exited process's output and returns its id.
func PutOutput(ctx context.Context, store *objectstore.Store, owner string, r guestproto.Record) (string, error) {
	return outputs.Put(ctx, store, owner, r)
}

// GetOutput loads an exited process's output.
func GetOutput(ctx context.Context, store *objectstore.Store, id string) (guestproto.Record, error) {
	r, err := outputs.Get(ctx, store, id)
	if err != nil {
		return r, err
	}
	if err := r.Validate(); err != nil {
		return r, schemas.Errorf(schemas.CodeCorrupt, "output %s is unreadable: %v", id, err)
	}
	return r, nil
}
