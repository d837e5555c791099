package service

import (
	"context"
	"crypto/rand"
	"time"

	"github.com/sandstate/sandstate/internal/manifest"
	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/schemas"
)

// unpinPatience bounds ending a pin. A collection ends those that are left.
const unpinPatience = 10 * time.Second

var errPinExpired = schemas.Errorf(schemas.CodeInterrupted, "the work took longer than the hosts' --gc-grace, so its snapshot may have been collected")

// pinRequest is the body of verbPin. Its fields are those of [keeping].
type pinRequest struct {
	At     string `json:"at,omitempty"`
	Newest bool   `json:"newest,omitempty"`
}

func (a *attempt) pinning() keeping {
	req := *a.request.(*pinRequest)
	return keeping{
		at: req.At, newest: req.Newest, check: sandbox.State.CheckPin,
		decide: func(s sandbox.State, snapshot schemas.Snapshot) sandbox.Change { return s.Pin(req.At, snapshot) },
	}
}

// pinned is a snapshot that no collection takes, and the sandbox as it was then.
type pinned struct {
	Namespace string           `json:"namespace"`
	Sequence  uint64           `json:"sequence"`
	Snapshot  schemas.Snapshot `json:"snapshot"`
	Spec      schemas.Spec     `json:"spec"`
	Origin    schemas.Origin   `json:"origin"`
	// Base is above every epoch and process number in the snapshot's memory.
	Base uint64 `json:"base"`
	// held, if set, fails unless the store that keeps the snapshot still does.
	held func(context.Context) error
}

func (p pinned) address() schemas.Address {
	return schemas.Address{Namespace: p.Namespace, Kind: schemas.KindSandbox, Name: p.Origin.Sandbox}
}

func (n *Node) pinnedAt(ctx context.Context, address schemas.Address, sequence uint64) (pinned, error) {
	d, err := n.eventAt(ctx, address, sequence)
	if err != nil {
		return pinned{}, err
	}
	if d.Pin == nil || d.Spec == nil {
		return pinned{}, unreadable(sequence)
	}
	p := pinned{
		Namespace: address.Namespace, Sequence: sequence, Snapshot: d.Pin.Snapshot, Spec: *d.Spec,
		Origin: schemas.Origin{Sandbox: address.Name, UID: d.UID}, Base: d.Base + sequence,
	}
	if shape := d.Pin.Shape; shape != nil {
		p.Spec.CPUs, p.Spec.Memory, p.Spec.Disk = shape.CPUs, shape.Memory, shape.Disk
	}
	if d.Checkpoint != nil {
		p.Origin.Checkpoint = d.Checkpoint.Name
	}
	return p, nil
}

// withPin pins a snapshot of a sandbox for as long as use runs, on behalf of c.
func (n *Node) withPin(ctx context.Context, c *command, address schemas.Address, req pinRequest, use func(pinned) (any, error)) (any, error) {
	pin, err := c.follow(address, verbPin, rand.Text(), &req)
	if err != nil {
		return nil, err
	}
	pin.uid = c.uid
	if _, err := n.route(ctx, pin); err != nil {
		return nil, err
	}
	v, err := n.views.fresh(ctx, address)
	if err != nil {
		return nil, again(err)
	}
	made := v.State.CommandByKey(pin.keyHash())
	if made == nil {
		return nil, errForgotten
	}
	defer func() {
		ctx, cancel := context.WithTimeout(n.ctx, unpinPatience)
		defer cancel()
		_ = n.Volumes.Unpin(ctx, address, made.Sequence, c.cause(), schemas.ReasonRequested)
	}()
	p, err := n.pinnedAt(ctx, address, made.Sequence)
	if err != nil {
		return nil, again(err)
	}
	return use(p)
}

// conclude appends the event that ends a pin and settles c. It reports false if
// the pin has ended, or another copy of c has got there first.
func (n *Node) conclude(ctx context.Context, c *command, p pinned, decide func(sandbox.State) sandbox.Change) (done bool, err error) {
	_, err = n.persist(ctx, func() (_ any, err error) {
		a := attempt{Node: n, command: c}
		if a.view, err = n.views.fresh(ctx, p.address()); err != nil {
			return nil, again(err)
		}
		first := a.State.CommandByKey(c.keyHash())
		if done = a.State.PinAt(p.Sequence) != nil && (first == nil || first.Sequence == p.Sequence); !done {
			return nil, nil
		}
		return nil, a.append(ctx, c.cause(), decide(a.State))
	})
	return done, err
}

// checkPin fails unless the pin has lasted until now.
func (n *Node) checkPin(ctx context.Context, p pinned) error {
	if p.held != nil {
		return p.held(ctx)
	} else if p.Origin.Run != "" {
		return n.checkKept(ctx, p)
	}
	v, err := n.views.fresh(ctx, p.address())
	if err == nil && v.State.PinAt(p.Sequence) == nil {
		return errPinExpired
	}
	return err
}

func (n *Node) manifestOf(ctx context.Context, p pinned) (manifest.Manifest, error) {
	m, err := manifest.Get(ctx, n.Store, p.Snapshot.Manifest)
	if schemas.CodeOf(err) == schemas.CodeCorrupt && n.checkPin(ctx, p) != nil {
		return m, errPinExpired
	}
	return m, again(err)
}

// follow makes a command that this host sends in the course of c.
func (c *command) follow(address schemas.Address, verb, key string, request any) (*command, error) {
	body, err := protocol.Marshal(request)
	return &command{
		address: address, verb: verb, body: body, request: request, received: time.Now(),
		requestID: c.requestID, actor: c.actor, key: key, digest: hash(body),
	}, err
}
