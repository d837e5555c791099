package schemas

import "time"

// The types of image events, beside deleted and reset.
const (
	EventImported  = "imported"
	EventCommitted = "committed"
)

// The verbs that import an image.
const (
	VerbImport = "import"
	VerbUpload = "upload"
)

// Image is what sandboxes start from.
type Image struct {
	Name      string       `json:"name"`
	Shared    bool         `json:"shared,omitempty" jsonschema:"every namespace sees it, and none can change it"`
	Archs     []string     `json:"archs"`
	Disk      Size         `json:"disk" jsonschema:"the least disk that a sandbox of it can have"`
	Booted    bool         `json:"booted,omitempty" jsonschema:"it holds memory too, which a create restores if it fits"`
	CPUs      int          `json:"cpus,omitempty" jsonschema:"of the sandbox that it was committed from"`
	Memory    Size         `json:"memory,omitempty" jsonschema:"likewise"`
	Origin    *Origin      `json:"origin,omitempty"`
	Source    *ImageSource `json:"source,omitempty" jsonschema:"set if it was imported"`
	UpdatedAt time.Time    `json:"updated_at"`
	Damage    string       `json:"damage,omitempty" jsonschema:"set in a list if the log is damaged; the other fields may then be stale"`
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

// ImageSource says where an imported image came from, in the importer's own
// words. It goes into the log.
type ImageSource struct {
	Reference string `json:"reference,omitempty" jsonschema:"a container image's name, such as docker.io/library/python:3"`
	Digest    string `json:"digest,omitempty" jsonschema:"such as sha256:..."`
}

// ImportRequest makes an image of a root filesystem in a tar, which may be
// compressed with gzip or zstd. While the host lacks part of the tar, the
// reply is interrupted, with an offset: upload the rest, and send this again.
type ImportRequest struct {
	SHA256  string            `json:"sha256" jsonschema:"of the tar as it is sent, in hex"`
	Size    int64             `json:"size" jsonschema:"likewise, in bytes"`
	Arch    string            `json:"arch,omitempty" jsonschema:"amd64 or arm64; default that of its shell, or else of its first program"`
	Env     map[string]string `json:"env,omitempty" jsonschema:"defaults for commands; kept on the image's disk, and not in the log"`
	Cwd     string            `json:"cwd,omitempty" jsonschema:"where commands start; it is created if it is missing"`
	Source  ImageSource       `json:"source,omitzero"`
	Replace bool              `json:"replace,omitempty" jsonschema:"take the place of an image of this name"`
}

// UploadRequest sends one piece of the tar that an import waits for.
type UploadRequest struct {
	SHA256     string `json:"sha256" jsonschema:"as in the import"`
	Offset     int64  `json:"offset,omitempty" jsonschema:"bytes in the pieces before"`
	DataBase64 []byte `json:"data_base64" jsonschema:"at most 512KiB"`
}

// UploadReply confirms a piece.
type UploadReply struct {
	Size int64 `json:"size" jsonschema:"bytes received so far"`
}

// ImageEvent is the data of an image's events.
type ImageEvent struct {
	Arch     string       `json:"arch,omitempty"`
	Manifest string       `json:"manifest,omitempty"`
	Size     Size         `json:"size,omitempty" jsonschema:"of the root disk"`
	Sources  []string     `json:"sources,omitempty" jsonschema:"the SHA-256 of the kernel, the initramfs and the root disk"`
	Origin   *Origin      `json:"origin,omitempty"`
	Source   *ImageSource `json:"source,omitempty" jsonschema:"set if a user imported it; the other architectures are then gone"`
	CPUs     int          `json:"cpus,omitempty"`
	Memory   Size         `json:"memory,omitempty"`
	Platform *Platform    `json:"platform,omitempty" jsonschema:"set if the manifest has memory: where it was saved"`
	Base     uint64       `json:"base,omitempty" jsonschema:"above every epoch and process number in that memory"`
	Detail   string       `json:"detail,omitempty" jsonschema:"the damage that a reset gets past"`
	Key      *Key         `json:"key,omitempty"`
}
