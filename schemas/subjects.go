// Package schemas holds what travels over NATS: subjects, commands, replies,
// event data and errors. The JSON Schemas in the json folder are generated
// from these types.
package schemas

//go:generate go run ../internal/protocol/generate ..

import (
	"regexp"
	"strings"
)

// The kinds of things that commands address.
const (
	KindSandbox = "sandbox"
	KindImage   = "image"
	KindHost    = "host"
	KindVolume  = "volume"
	KindUsage   = "usage"
	KindStorage = "storage"
	KindAudit   = "audit"
	KindQuota   = "quota"
	KindBackup  = "backup"
)

// DefaultNamespace is the namespace of those who name none.
const DefaultNamespace = "default"

// SystemNamespace holds what belongs to no tenant: shared images, and the commands
// that only an operator may send. No user's namespace can have this name.
const SystemNamespace = "_system"

// The names of the service, its streams and its buckets.
const (
	Service       = "sandstate"
	LogStream     = "SANDSTATE_LOG"
	FeedStream    = "SANDSTATE_FEED"
	SandboxBucket = "sandstate-sandboxes"
	VolumeBucket  = "sandstate-volumes"
)

// The headers that a command may carry.
const (
	// HeaderIdempotencyKey makes a retry return the first outcome.
	HeaderIdempotencyKey = "Idempotency-Key"
	// HeaderRequestID becomes the requestid of the command's events. The reply
	// carries it too, made up by the service if the command had none.
	HeaderRequestID = "Request-Id"
	// HeaderActor becomes the actor of the command's events.
	HeaderActor = "Actor"
)

// Address names one sandbox, image or other aggregate.
type Address struct {
	Namespace, Kind, Name string
}

// String gives the address as the three tokens that it takes in a subject.
func (a Address) String() string { return a.Namespace + "." + a.Kind + "." + a.Name }

// ParseAddress undoes [Address.String].
func ParseAddress(tokens string) (Address, error) {
	t := strings.Split(tokens, ".")
	if len(t) != 3 {
		return Address{}, Errorf(CodeInvalid, "%.200q is not namespace.kind.name", tokens)
	}
	return Address{Namespace: t[0], Kind: t[1], Name: t[2]}, nil
}

// CommandSubject is where a command is sent.
func (a Address) CommandSubject(verb string) string {
	return "sandstate.cmd." + a.String() + "." + verb
}

// FeedSubject is where committed events of a type are announced.
func (a Address) FeedSubject(eventType string) string {
	return "sandstate.evt." + a.String() + "." + eventType
}

// NoticeSubject is where a published command that left no event is reported.
func (a Address) NoticeSubject(noticeType string) string {
	return "sandstate.notice." + a.String() + "." + noticeType
}

// LogSubject is where the aggregate's events are stored.
func (a Address) LogSubject() string { return "sandstate.log." + a.String() }

// Key is the aggregate's key in its kind's KV bucket.
func (a Address) Key() string { return a.Namespace + "." + a.Name }

// ListSubject is where a list of one kind is requested.
func ListSubject(namespace, kind string) string {
	return "sandstate.cmd." + namespace + "." + kind + "." + VerbList
}

// PingSubject is where every host answers, to show a namespace's users that the service is there.
func PingSubject(namespace string) string { return "sandstate.ping." + namespace }

// InboxPrefix is where a user who has only one namespace's grants may get replies. Give it
// to nats.CustomInboxPrefix.
func InboxPrefix(namespace string) string { return "_INBOX_sandstate." + namespace }

// MaxName is the length of the longest name.
const MaxName = 63

var namePattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_-]{0,62}$`)

// CheckName reports whether name may name a namespace, a host or an
// aggregate. The error calls it what.
func CheckName(what, name string) error {
	if !namePattern.MatchString(name) {
		return Errorf(CodeInvalid, "bad %s name %.80q: use 1 to 63 letters, digits, - and _, starting with a letter or digit", what, name)
	}
	return nil
}

// The types of notices.
const (
	NoticeRejected  = "rejected"
	NoticeUnchanged = "unchanged"
)

// Notice reports a published command that left no event.
type Notice struct {
	Verb      string `json:"verb"`
	RequestID string `json:"requestid"`
	Error     *Error `json:"error,omitempty"`
}
