package schemas

import "time"

// The states of a volume, beside [StateDeleted].
const (
	StateAvailable State = "available"
	StateAttached  State = "attached"
)

// The types of volume events, beside created, deleted and reset.
const (
	EventAttached = "attached"
	EventDetached = "detached"
	EventGrown    = "grown"
)

// Volume is a volume's current state, as replies and the KV bucket give it.
type Volume struct {
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	UID       string    `json:"uid" jsonschema:"new each time the name is created"`
	State     State     `json:"state" jsonschema:"available, attached or deleted"`
	Detail    string    `json:"detail,omitempty" jsonschema:"what went wrong, in a sentence"`
	Size      Size      `json:"size"`
	Sandbox   string    `json:"sandbox" jsonschema:"its holder, if it is attached"`
	Path      string    `json:"path,omitempty" jsonschema:"where the holder has it"`
	Source    string    `json:"source,omitempty" jsonschema:"the volume that a fork cloned it from"`
	Sequence  uint64    `json:"sequence" jsonschema:"of the last event applied"`
	CreatedAt time.Time `json:"created_at"`
	UpdatedAt time.Time `json:"updated_at"`
	Damage    string    `json:"damage,omitempty" jsonschema:"set in a list if the log is damaged; the other fields may then be stale"`
}

// VolumeRequest creates a volume, or grows one.
type VolumeRequest struct {
	Size Size `json:"size,omitempty" jsonschema:"from 16MiB to 1TiB; a new one's default is 10GiB"`
}

// PageRequest asks for one page of a list, in order of name.
type PageRequest struct {
	After string `json:"after,omitempty" jsonschema:"the next of the page before"`
	Limit int    `json:"limit,omitempty" jsonschema:"default and at most 500"`
}

// VolumeList is one page of volumes.
type VolumeList struct {
	Volumes []Volume `json:"volumes"`
	Next    string   `json:"next,omitempty" jsonschema:"set if more may follow"`
}

// Mount puts a volume in a sandbox.
type Mount struct {
	Volume string `json:"volume"`
	Path   string `json:"path" jsonschema:"an absolute path in the guest"`
}

// DetachRequest takes a volume out of a stopped sandbox.
type DetachRequest struct {
	Volume string `json:"volume"`
}

// Attachment is a mount as the sandbox's log has it.
type Attachment struct {
	Mount
	UID     string `json:"uid" jsonschema:"the volume's"`
	Since   uint64 `json:"since" jsonschema:"the sequence of the sandbox's event that asked for it"`
	Pending bool   `json:"pending,omitempty" jsonschema:"the sandbox's snapshot does not have the volume yet"`
	Source  string `json:"source,omitempty" jsonschema:"the volume of which it is a fork's clone"`
}

// Holder is one attachment, as the volume's log has it.
type Holder struct {
	Sandbox string `json:"sandbox"`
	UID     string `json:"uid" jsonschema:"the sandbox's"`
	Since   uint64 `json:"since" jsonschema:"the sequence of the sandbox's event that asked for it"`
	Path    string `json:"path"`
}

// Contents is one version of a disk.
type Contents struct {
	Size    Size     `json:"size"`
	Layers  []string `json:"layers,omitempty" jsonschema:"object ids, oldest first"`
	Content string   `json:"content,omitempty" jsonschema:"names the version, if the last layer does not"`
}

// VolumeEvent is the data of every volume event.
type VolumeEvent struct {
	UID    string    `json:"uid"`
	From   State     `json:"from"`
	To     State     `json:"to"`
	Size   Size      `json:"size"`
	Holder *Holder   `json:"holder,omitempty" jsonschema:"who has it or, in detached, who had it"`
	Head   *Contents `json:"head,omitempty" jsonschema:"its contents; while it is attached, the holder's snapshots have newer ones"`
	Source string    `json:"source,omitempty"`
	Detail string    `json:"detail,omitempty" jsonschema:"what went wrong, in a sentence"`
	Key    *Key      `json:"key,omitempty"`
}
