package record

import (
	"context"

	"github.com/sandstate/sandstate/objectstore"
)

// GetEnv loads a sandbox's environment. An empty id stands for none.
func GetEnv(ctx context.Context, store *objectstore.Store, id string) (map[string]string, error) {
	if id == "" {
		return nil, nil
	}
	r, err := GetRequest(ctx, store, id)
	return r.Env, err
}
