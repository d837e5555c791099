// Package manifest is the object that lists all that a VM is made of, so that
// a host needs nothing but NATS to start it. Snapshots and images are both
// manifests.
package manifest

import (
	"context"
	"slices"
	"time"

	"github.com/sandstate/sandstate/internal/document"
	"github.com/sandstate/sandstate/objectstore"
	"github.com/sandstate/sandstate/schemas"
)

var kind = document.Kind[Manifest]{Name: "manifest", Version: 1}

// Manifest is a permanent format.
type Manifest struct {
	Version int64 `msgpack:"version"`
	// Kernel and Initrd, which holds the guest agent, are for a cold boot.
	Kernel objectstore.Blob `msgpack:"kernel"`
	Initrd objectstore.Blob `msgpack:"initrd"`
	// Disks starts with the root disk.
	Disks []objectstore.Blob `msgpack:"disks"`
	// Memory and Device, the VMM's own state, are empty if only disks were saved.
	Memory objectstore.Blob `msgpack:"memory"`
	Device []byte           `msgpack:"device,omitempty"`
	// Trail is what the guest read first of its memory when it was last restored.
	Trail []byte `msgpack:"trail,omitempty"`
	// Window says that the machine of Device has a disk after Disks, for reads of drives.
	Window bool `msgpack:"window,omitempty"`
	// Volumes describes the disks after the root.
	Volumes []Volume `msgpack:"volumes,omitempty"`
	// Processes lists those that exec started and that run in Memory. Without that
	// it lists the services, which a cold boot starts again.
	Processes []Process `msgpack:"processes,omitempty"`
}

// Volume says which volume a disk is, and where the guest has it.
type Volume struct {
	UID  string `msgpack:"uid"`
	Name string `msgpack:"name"`
	Path string `msgpack:"path"`
}

// Process is a [schemas.Inherited] as it is stored.
type Process struct {
	ID       string `msgpack:"id"`
	Detached bool   `msgpack:"detached,omitempty"`
	// Started is in nanoseconds since 1970.
	Started int64  `msgpack:"started"`
	Record  string `msgpack:"record,omitempty"`

	Terminal bool `msgpack:"terminal,omitempty"`
	Hold     bool `msgpack:"hold,omitempty"`
	Restart  bool `msgpack:"restart,omitempty"`
	// Listened says that a service had a TCP port open.
	Listened bool `msgpack:"listened,omitempty"`
}

// Bequeath converts processes for a manifest, given the ids of those that listen.
func Bequeath(held []schemas.Inherited, listeners []string) (stored []Process) {
	for _, p := range held {
		stored = append(stored, Process{
			ID: p.ID, Detached: p.Detached, Started: p.StartedAt.UnixNano(), Record: p.Record,
			Terminal: p.Terminal, Hold: p.Hold, Restart: p.Restart, Listened: p.Restart && slices.Contains(listeners, p.ID),
		})
	}
	return stored
}

// Inherited undoes [Bequeath].
func (m Manifest) Inherited() (held []schemas.Inherited) {
	for _, p := range m.Processes {
		held = append(held, schemas.Inherited{
			ID: p.ID, Detached: p.Detached, StartedAt: time.Unix(0, p.Started).UTC(), Record: p.Record,
			Traits: schemas.Traits{Terminal: p.Terminal, Hold: p.Hold, Restart: p.Restart},
		})
	}
	return held
}

// Cold returns m without its memory, and with disks that are safe to change.
func (m Manifest) Cold() Manifest {
	cold := Manifest{Kernel: m.Kernel, Initrd: m.Initrd, Disks: slices.Clone(m.Disks), Volumes: slices.Clone(m.Volumes)}
	for _, p := range m.Processes {
		if p.Restart {
			cold.Processes = append(cold.Processes, p)
		}
	}
	return cold
}

// DiskOf returns the index in Disks of the volume with a uid, or zero.
func (m Manifest) DiskOf(uid string) int {
	return 1 + slices.IndexFunc(m.Volumes, func(v Volume) bool { return v.UID == uid })
}

// Paths lists where the guest has the volumes.
func (m Manifest) Paths() (paths []string) {
	for _, v := range m.Volumes {
		paths = append(paths, v.Path)
	}
	return paths
}

// Layers lists the layers that a restore may read or, without memory, a cold boot.
func (m Manifest) Layers(memory bool) []string {
	if memory {
		return append(m.ColdLayers(), m.Memory.Layers...)
	}
	return m.ColdLayers()
}

// Records lists the requests of its processes.
func (m Manifest) Records() (ids []string) {
	for _, p := range m.Processes {
		if p.Record != "" {
			ids = append(ids, p.Record)
		}
	}
	return ids
}

// ColdLayers lists the layers that a cold boot may read.
func (m Manifest) ColdLayers() []string {
	layers := slices.Concat(m.Kernel.Layers, m.Initrd.Layers)
	for _, disk := range m.Disks {
		layers = append(layers, disk.Layers...)
	}
	return layers
}

// Put stores m and returns its id.
func Put(ctx context.Context, store *objectstore.Store, owner string, m Manifest) (string, error) {
	m.Version = kind.Version
	return kind.Put(ctx, store, owner, m)
}

// Get loads the manifest with the given id.
func Get(ctx context.Context, store *objectstore.Store, id string) (Manifest, error) {
	m, err := kind.Get(ctx, store, id)
	if err == nil && len(m.Disks) <= len(m.Volumes) {
		err = schemas.Errorf(schemas.CodeCorrupt, "manifest %s lists too few disks", id)
	}
	return m, err
}
