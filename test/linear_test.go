package test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/schemas"
)

// keyCall is an operation on a key, and keyState what a key holds or an operation saw.
type (
	keyCall struct {
		verb, key, value string
		ifRevision       *uint64
	}
	keyState struct {
		value    string
		revision uint64
		refused  bool
	}
)

var storeModel = porcupine.Model{
	Partition: func(history []porcupine.Operation) [][]porcupine.Operation {
		byKey := map[string][]porcupine.Operation{}
		for _, op := range history {
			byKey[op.Input.(keyCall).key] = append(byKey[op.Input.(keyCall).key], op)
		}
		return slices.Collect(maps.Values(byKey))
	},
	Init: func() any { return keyState{} },
	Step: func(state, input, output any) (bool, any) {
		s, in, out := state.(keyState), input.(keyCall), output.(keyState)
		switch {
		case in.verb == schemas.VerbGet:
			return out == s, s
		case in.verb == schemas.VerbRange:
			return out.value == s.value, s
		case in.ifRevision != nil && *in.ifRevision != s.revision, in.verb == schemas.VerbDelete && s.revision == 0:
			return out.refused, s
		case in.verb == schemas.VerbDelete:
			return !out.refused, keyState{}
		case in.verb == schemas.VerbAppend:
			in.value = s.value + in.value
		}
		return !out.refused && out.revision > s.revision, keyState{value: in.value, revision: out.revision}
	},
}

func (m memory) perform(in keyCall, opts ...client.CallOption) (out keyState, err error) {
	var e schemas.StoreEntry
	switch ctx := m.w.ctx; in.verb {
	case schemas.VerbGet:
		e, err = m.Get(ctx, schemas.StoreGetRequest{Key: in.key})
	case schemas.VerbPut:
		e, err = m.Put(ctx, schemas.StorePutRequest{Key: in.key, Value: in.value, IfRevision: in.ifRevision}, opts...)
	case schemas.VerbAppend:
		e, err = m.Append(ctx, item(in.key, in.value), opts...)
	case schemas.VerbDelete:
		e, err = m.Delete(ctx, schemas.StoreDeleteRequest{Key: in.key}, opts...)
	case schemas.VerbRange:
		for e, failure := range m.Range(ctx, schemas.StoreRangeRequest{Key: in.key}) {
			out.value, err = out.value+string(e.Bytes()), failure
		}
	}
	out.value, out.revision = out.value+string(e.Bytes()), e.Revision
	if code := schemas.CodeOf(err); code == schemas.CodeConflict || code == schemas.CodeNotFound {
		return keyState{refused: in.verb != schemas.VerbGet && in.verb != schemas.VerbRange}, nil
	}
	return out, err
}

// Clients retry under their keys, so every operation ends with a known outcome.
func TestAStoreIsLinearizableThroughTheLossOfHostsAndOfItsLeader(t *testing.T) {
	w := newWorld(t, 3)
	hosts := []*host{w.host("a"), w.host("b")}
	m, began := w.memory("notes"), time.Now()
	var mu sync.Mutex
	var history []porcupine.Operation
	var done atomic.Bool
	var clients errgroup.Group
	for id := range 6 {
		clients.Go(func() error {
			random, seen := rand.New(rand.NewPCG(1, uint64(id))), map[string]uint64{}
			for n := 0; !done.Load() && n < 2000; n++ {
				in := keyCall{key: fmt.Sprint("key", random.IntN(3)), value: fmt.Sprintf("%d.%d ", id, n)}
				in.verb = strings.Fields("get get put put put delete append append range")[random.IntN(9)]
				if in.verb == schemas.VerbAppend || in.verb == schemas.VerbRange {
					in.key += " list"
				} else if in.verb == schemas.VerbPut && random.IntN(2) == 0 {
					in.ifRevision = new(seen[in.key])
				}
				called := time.Since(began)
				out, err := m.perform(in)
				if seen[in.key] = out.revision; err != nil {
					return err
				}
				mu.Lock()
				history = append(history, porcupine.Operation{ClientId: id, Input: in, Output: out, Call: int64(called), Return: int64(time.Since(began))})
				mu.Unlock()
			}
			return nil
		})
	}
	work := func() {
		count := func() int { mu.Lock(); defer mu.Unlock(); return len(history) }
		want := count() + 300
		await(t, "more operations", func() bool { return count() >= want })
	}
	work()
	t.Log("the host that takes the store's commands dies between an append and its reply")
	for _, h := range hosts {
		h.dieAt("table-appended")
	}
	await(t, "a host to die", func() bool { return hosts[0].exited() || hosts[1].exited() })
	w.host("c")
	work()
	stream, err := w.js.Stream(w.ctx, schemas.LogStream)
	require.NoError(t, err)
	w.servers[stream.CachedInfo().Cluster.Leader[1]-'0'].kill()
	work()
	done.Store(true)
	require.NoError(t, clients.Wait())
	require.Equal(t, porcupine.Ok, porcupine.CheckOperationsTimeout(storeModel, history, patience))

	t.Log("the check notices a stale read")
	now := int64(time.Since(began))
	stale := porcupine.Operation{Input: keyCall{verb: schemas.VerbRange, key: "key0 list"}, Output: keyState{}, Call: now, Return: now + 1}
	require.Equal(t, porcupine.Illegal, porcupine.CheckOperationsTimeout(storeModel, append(history, stale), patience))
}
