package schemas

import "time"

// The types of image events, beside deleted and reset.
const (
	EventImported  = "imported"
	EventCommitted = "committed"
)

// Image is what sandboxes start from.
type Image struct {
	Name      string    `json:"name"`
	Shared    bool      `json:"shared,omitempty" jsonschema:"every namespace sees it, and none can change it"`
	Archs     []string  `json:"archs"`
	Disk      Size      `json:"disk" jsonschema:"the least disk that a sandbox of it can have"`
	Booted    bool      `json:"booted,omitempty" jsonschema:"it holds memory too, which a create restores if it fits"`
	CPUs      int       `json:"cpus,omitempty" jsonschema:"of the sandbox that it was committed from"`
	Memory    Size      `json:"memory,omitempty" jsonschema:"likewise"`
	Origin    *Origin   `json:"origin,omitempty"`
	UpdatedAt time.Time `json:"updated_at"`
	Damage    string    `json:"damage,omitempty" jsonschema:"set in a list if the log is damaged; the other fields may then be stale"`
}

// ImageList is one page of the images that a namespace sees.
type ImageList struct {
	Images []Image `json:"images"`
	Next   string  `json:"next,omitempty" jsonschema:"set if more may follow"`
}

// CommitRequest makes an image of a sandbox, without its volumes, labels and
// environment.
type CommitRequest struct {
	Sandbox string `json:"sandbox"`
	At      string `json:"at,omitempty" jsonschema:"a checkpoint; default the present"`
	Replace bool   `json:"replace,omitempty" jsonschema:"take the place of an image of this name"`
}

// ImageEvent is the data of an image's events.
type ImageEvent struct {
	Arch     string    `json:"arch,omitempty"`
	Manifest string    `json:"manifest,omitempty"`
	Size     Size      `json:"size,omitempty" jsonschema:"of the root disk"`
	Sources  []string  `json:"sources,omitempty" jsonschema:"the SHA-256 of the kernel, the initramfs and the root disk"`
	Origin   *Origin   `json:"origin,omitempty"`
	CPUs     int       `json:"cpus,omitempty"`
	Memory   Size      `json:"memory,omitempty"`
	Platform *Platform `json:"platform,omitempty" jsonschema:"set if the manifest has memory: where it was saved"`
	Base     uint64    `json:"base,omitempty" jsonschema:"above every epoch and process number in that memory"`
	Detail   string    `json:"detail,omitempty" jsonschema:"the damage that a reset gets past"`
	Key      *Key      `json:"key,omitempty"`
}
