package schemas

import "time"

// StorageName is the one name of the kind storage.
const StorageName = "all"

// CollectRequest erases, in every namespace, what nothing retained needs.
type CollectRequest struct {
	DryRun bool `json:"dry_run,omitempty" jsonschema:"only count"`
}

// Collection is what a collection did, or would do.
type Collection struct {
	DryRun        bool `json:"dry_run,omitempty"`
	FreedObjects  int  `json:"freed_objects"`
	FreedBytes    Size `json:"freed_bytes"`
	KeptObjects   int  `json:"kept_objects" jsonschema:"something retained needs these"`
	KeptBytes     Size `json:"kept_bytes"`
	SparedObjects int  `json:"spared_objects" jsonschema:"work under way may yet need these"`
	SparedBytes   Size `json:"spared_bytes"`
}

// Usage is what one sandbox has used since it was created.
type Usage struct {
	Name           string    `json:"name"`
	UID            string    `json:"uid"`
	State          State     `json:"state"`
	CPUs           int       `json:"cpus"`
	Memory         Size      `json:"memory"`
	RunningSeconds float64   `json:"running_seconds"`
	PausedSeconds  float64   `json:"paused_seconds"`
	StoredBytes    Size      `json:"stored_bytes" jsonschema:"what it has stored and still retains"`
	SharedBytes    Size      `json:"shared_bytes" jsonschema:"what it also needs of its image, its parent and its volumes' earlier holders"`
	CreatedAt      time.Time `json:"created_at"`
	Damage         string    `json:"damage,omitempty" jsonschema:"why the figures may be wrong"`
}

// UsageList is one page of usage. It includes deleted sandboxes whose name has
// not been used again.
type UsageList struct {
	Sandboxes []Usage `json:"sandboxes"`
	Next      string  `json:"next,omitempty" jsonschema:"set if more may follow"`
}
