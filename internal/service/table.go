package service

import (
	"context"
	"encoding/json"
	"time"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/internal/codec"
	"github.com/sandstate/sandstate/internal/content"
	"github.com/sandstate/sandstate/internal/drive"
	"github.com/sandstate/sandstate/internal/guestproto"
	"github.com/sandstate/sandstate/internal/store"
	"github.com/sandstate/sandstate/internal/table"
	"github.com/sandstate/sandstate/schemas"
)

func isTable(kind string) bool { return kind == schemas.KindStore || kind == schemas.KindDrive }

// openTables readies stores and drives, for commands, guests and collections.
func (n *Node) openTables() {
	contents := content.NewReader(n.Store)
	n.tables = table.New(table.Config{Log: events.NewLog(n.JS, table.Apply), Store: n.Store, Fenced: runHost{n}.Fenced, Logger: n.Logger})
	n.stores = &store.Stores{Tables: n.tables, Contents: contents}
	n.drives = &drive.Drives{Tables: n.tables, Contents: contents, Retain: n.Collector.Grace, Alive: n.holderAlive, Submit: n.submitChange}
	n.Collector.Tables, n.Collector.Sweep = n.tables, n.sweepTable
	n.Owner.AnswerWith(n.answerGuest)
}

// tryTable returns [owner.ErrMoved] to be tried again. One host takes all the commands
// on a table, so that they meet no conflict, and the pieces of a value meet each other.
func (n *Node) tryTable(ctx context.Context, c *command) (reply any, err error) {
	reply, sent, err := n.gather(ctx, c, c.address)
	if sent {
		return reply, err
	}
	// A copy of a last piece must wait for the first, which has used up their transfer.
	if transfer, more := pieceOf(c.request); *transfer != "" && !more {
		reply, err = n.join(ctx, c.address.String()+" "+*transfer+" "+c.operation(), func(ctx context.Context) (any, error) { return n.handleTable(ctx, c) })
	} else {
		reply, err = n.handleTable(ctx, c)
	}
	return reply, again(err)
}

func (c *command) tableCause() table.Cause {
	cause := table.Cause{RequestID: c.requestID, Actor: c.actor, Sandbox: c.writer}
	if c.key != "" {
		cause.Key = &schemas.Key{Hash: c.keyHash(), Verb: c.verb, Digest: c.digest}
	}
	return cause
}

func (n *Node) handleTable(ctx context.Context, c *command) (any, error) {
	var s table.State
	var err error
	switch cause := c.tableCause(); c.verb {
	case schemas.VerbCreate:
		s, err = n.tables.Create(ctx, c.address, cause)
	case schemas.VerbRemove:
		s, err = n.tables.Remove(ctx, c.address, cause)
	case schemas.VerbRepair:
		s, err = n.tables.Repair(ctx, c.address, cause)
	case schemas.VerbInfo:
		if s, err = n.tables.State(ctx, c.address); err == nil {
			err = s.CheckExists(c.address)
		}
	case schemas.VerbBatch:
		return n.batch(ctx, c, c.request.(*schemas.StoreBatchRequest))
	case verbSweep:
		req := c.request.(*sweepRequest)
		return schemas.Empty{}, n.tables.Sweep(ctx, c.address, req.Now, req.Settled)
	case verbChange:
		return n.applyChange(ctx, c.address, c.request.(*packed))
	default:
		if c.address.Kind == schemas.KindStore {
			return n.stores.Handle(ctx, c.address, c.request, cause)
		}
		return n.drives.Handle(ctx, c.address, c.request, cause)
	}
	return s.Describe(c.address), err
}

// tableSettled reports whether an event has settled c.
func (n *Node) tableSettled(c *command) bool {
	s, _ := n.tables.State(n.ctx, c.address)
	if _, used := s.Keys.Find(c.keyHash()); used {
		return true
	}
	used, _ := table.Read(n.ctx, n.tables, c.address, func(v *table.View) (bool, error) {
		first, err := table.Outcome[any](n.ctx, v, c.tableCause())
		return first != nil, err
	})
	return used
}

// sweepRequest is the body of verbSweep.
type sweepRequest struct {
	Now     time.Time `json:"now"`
	Settled uint64    `json:"settled"`
}

func (n *Node) sweepTable(ctx context.Context, address schemas.Address, now time.Time, settled uint64) error {
	c, err := new(command).follow(address, verbSweep, "", &sweepRequest{now, settled})
	if err == nil {
		_, err = n.dispatch(ctx, c)
	}
	return err
}

// packed is the body of verbChange, and of its reply.
type packed struct {
	Msgpack []byte `json:"msgpack"`
}

func (n *Node) submitChange(ctx context.Context, address schemas.Address, change drive.Change) (reply guestproto.DriveReply, _ error) {
	data, err := codec.Marshal(change)
	if err != nil {
		return reply, err
	}
	c, err := new(command).follow(address, verbChange, "", &packed{data})
	if err != nil {
		return reply, err
	}
	answer, err := n.dispatch(ctx, c)
	got, _ := answer.(packed)
	if raw, forwarded := answer.(json.RawMessage); forwarded && err == nil {
		err = json.Unmarshal(raw, &got)
	}
	if err == nil {
		err = codec.Unmarshal(got.Msgpack, &reply)
	}
	return reply, err
}

func (n *Node) applyChange(ctx context.Context, address schemas.Address, req *packed) (answer packed, _ error) {
	var change drive.Change
	if err := codec.Unmarshal(req.Msgpack, &change); err != nil {
		return answer, err
	}
	reply, err := n.drives.Apply(ctx, address, change)
	if err == nil {
		answer.Msgpack, err = codec.Marshal(reply)
	}
	return answer, err
}

// holderAlive takes a sandbox whose log is damaged for dead, since no guest runs on from that.
func (n *Node) holderAlive(ctx context.Context, of schemas.Address, h drive.Holder) (bool, error) {
	v, err := n.views.fresh(ctx, schemas.Address{Namespace: of.Namespace, Kind: schemas.KindSandbox, Name: h.Sandbox})
	if schemas.CodeOf(err) == schemas.CodeCorrupt {
		return false, nil
	}
	return v.State.Remembers(h.UID, h.Epoch) && hasDrive(v.State.Spec, of.Name), err
}

// checkDrives fails unless all the drives exist.
func (n *Node) checkDrives(ctx context.Context, namespace string, drives []schemas.DriveMount) error {
	for _, d := range drives {
		if s, err := n.tables.State(ctx, schemas.Address{Namespace: namespace, Kind: schemas.KindDrive, Name: d.Drive}); err != nil {
			return err
		} else if !s.Exists() {
			return schemas.Errorf(schemas.CodeNotFound, "drive %q does not exist: `sandstate drive create %[1]s` makes it", d.Drive)
		}
	}
	return nil
}

func listTables[T any](ctx context.Context, n *Node, namespace, kind string, req *schemas.PageRequest, describe func(table.State, schemas.Address, string) T) ([]T, string, error) {
	counts, err := n.names(ctx, namespace, kind)
	if err != nil {
		return nil, "", err
	}
	return page(counts, *req, func(name string) (*T, error) {
		address := schemas.Address{Namespace: namespace, Kind: kind, Name: name}
		v, damage, err := salvage(ctx, n.tables.Log, address)
		if err != nil || (!v.State.Exists() && damage == "") {
			return nil, err
		}
		return new(describe(v.State, address, damage)), nil
	})
}

func (n *Node) listStores(ctx context.Context, namespace string, req *schemas.PageRequest) (list schemas.StoreList, err error) {
	list.Stores, list.Next, err = listTables(ctx, n, namespace, schemas.KindStore, req, func(s table.State, address schemas.Address, damage string) schemas.Store {
		out := s.Store(address)
		out.Damage = damage
		return out
	})
	return list, err
}

func (n *Node) listDrives(ctx context.Context, namespace string, req *schemas.PageRequest) (list schemas.DriveList, err error) {
	list.Drives, list.Next, err = listTables(ctx, n, namespace, schemas.KindDrive, req, func(s table.State, address schemas.Address, damage string) schemas.Drive {
		out := s.Drive(address)
		out.Damage = damage
		return out
	})
	return list, err
}
