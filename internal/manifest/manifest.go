// Package manifest is the object that lists all that a VM is made of, so that
// a host needs nothing but NATS to start it. Snapshots and images are both
// manifests.
package manifest

import (
	"context"
	"slices"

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
	if err == nil && len(m.Disks) == 0 {
		err = schemas.Errorf(schemas.CodeCorrupt, "manifest %s lists no disk", id)
	}
	return m, err
}
