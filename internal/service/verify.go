package service

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/sandstate/sandstate/internal/examine"
	"github.com/sandstate/sandstate/internal/guestproto"
	"github.com/sandstate/sandstate/internal/manifest"
	"github.com/sandstate/sandstate/internal/owner"
	"github.com/sandstate/sandstate/internal/record"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/schemas"
)

// maxThrowaway is how many verifies and diffs one host works on at once. Their
// VMs do not count towards its memory.
const maxThrowaway = 2

// inspect does work that takes throwaway VMs, on a host that can run a checkpoint
// or the newest snapshot, with its memory if asked.
func (a *attempt) inspect(ctx context.Context, checkpoint string, memory bool, work func(*attempt, context.Context) (any, error)) (any, error) {
	// What is missing now may have been there for a copy that is still at work.
	snapshot, missing := a.State.Choose(checkpoint)
	if missing = cmp.Or(a.State.CheckExists(a.address.Name), missing); missing != nil {
		snapshot = a.State.Snapshot
	}
	snapshot.Memory = snapshot.Memory && memory
	hosts, err := sandbox.State{Snapshot: snapshot}.Needs(false).Place(a.Lease.Peers.Hosts())
	if err != nil && missing == nil {
		return nil, again(err)
	} else if err != nil {
		hosts = a.Lease.Peers.Hosts()
	}
	own := *a // the work may outlast this copy
	own.command = new(*a.command)
	return a.once(ctx, a.command, hosts, a.State.LastOwner.Incarnation, func(ctx context.Context) (any, error) {
		if missing != nil {
			return nil, missing
		}
		if err := own.throwaway.Acquire(ctx, 1); err != nil {
			return nil, err
		}
		defer own.throwaway.Release(1)
		return work(&own, ctx)
	})
}

func (a *attempt) planVerify(ctx context.Context) (any, error) {
	return a.inspect(ctx, a.request.(*schemas.VerifyRequest).Checkpoint, true, (*attempt).verify)
}

func (a *attempt) verify(ctx context.Context) (any, error) {
	at := a.request.(*schemas.VerifyRequest).Checkpoint
	return a.withPin(ctx, a.command, a.address, pinRequest{At: at, Newest: true}, func(p pinned) (any, error) {
		result := schemas.Verification{Checkpoint: at, Manifest: p.Snapshot.Manifest}
		quoted, err := a.prove(ctx, p, &result)
		if schemas.CodeOf(err) == schemas.CodeCorrupt {
			result.Problem, err = fmt.Sprintf("%.200s", oneLine(err.Error())), nil
		}
		if err = cmp.Or(err, a.checkPin(ctx, p)); err != nil {
			return nil, err
		}
		result.OK, result.At = result.Problem == "", time.Now().UTC()
		done, err := a.conclude(ctx, a.command, p, func(s sandbox.State) sandbox.Change { return s.Verify(p.Sequence, result) })
		if err != nil || !done {
			return nil, cmp.Or(err, owner.ErrMoved)
		}
		return verdict(result, quoted)
	})
}

func verdict(result schemas.Verification, quoted string) (any, error) {
	if result.OK {
		return result, nil
	}
	if quoted != "" {
		quoted = ": " + oneLine(quoted)
	}
	return nil, schemas.Errorf(schemas.CodeCorrupt, "the snapshot failed verification: %s%s", result.Problem, quoted)
}

// prove fills in result. A guest's own words about a problem stay out of that, and
// so out of the log: they are quoted apart.
func (a *attempt) prove(ctx context.Context, p pinned, result *schemas.Verification) (quoted string, err error) {
	m, err := manifest.Get(ctx, a.Store, p.Snapshot.Manifest)
	if err != nil {
		return "", err
	}
	layers := m.Layers(p.Snapshot.Memory)
	if err := a.Store.Verify(ctx, append(layers, p.Snapshot.Manifest)...); err != nil {
		return "", err
	}
	objects, err := a.catalog.Describe(ctx, layers)
	for _, o := range objects {
		result.Bytes += schemas.Size(o.Bytes)
	}
	var env map[string]string
	if err == nil {
		env, err = record.GetEnv(ctx, a.Store, p.Spec.Env)
	}
	if err != nil {
		return "", err
	}
	problems, err := examine.Filesystems(ctx, a.Launcher, m)
	if err != nil {
		return "", err
	}
	if result.Disks = len(m.Disks) - len(problems); len(problems) > 0 {
		disk := "the root disk"
		if n := problems[0].Disk; n > 0 {
			disk = fmt.Sprintf("volume %q", m.Volumes[n-1].Name)
		}
		result.Problem = "the filesystem of " + disk + " has errors"
		return problems[0].Report, nil
	}
	init := guestproto.Init{Hostname: a.address.Name, UID: p.Origin.UID, Epoch: p.Base + 1, Env: env, Volumes: m.Paths()}
	err = examine.Resume(ctx, a.Launcher, p.Spec, m, !p.Snapshot.Memory, init)
	switch code := schemas.CodeOf(err); {
	case err == nil && p.Snapshot.Memory:
		result.Boot = schemas.BootMemory
	case err == nil:
		result.Boot = schemas.BootCold
	// The same host and store have just run the filesystem check, so unless they
	// have failed since, the fault is the snapshot's.
	case code != schemas.CodeCorrupt && code != schemas.CodeIncompatible && ctx.Err() == nil && a.Lease.Valid():
		result.Problem = "the guest did not come up from it"
		return err.Error(), nil
	}
	return "", err
}
