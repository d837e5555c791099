package protocol

import (
	"strings"

	"github.com/sandstate/sandstate/schemas"
)

// Reserved reports whether a reply to a subject would be stored, or taken for a command.
// It would be published with the service's rights, whoever chose the subject.
func Reserved(reply string) bool {
	return strings.HasPrefix(reply, "sandstate.") || strings.HasPrefix(reply, "$")
}

// MayReply reports whether a command in a namespace may be answered on a subject: one
// that is not reserved, and not in another namespace's inbox.
func MayReply(namespace, reply string) bool {
	foreign := strings.HasPrefix(reply, schemas.InboxPrefix("")) && !strings.HasPrefix(reply, schemas.InboxPrefix(namespace)+".")
	return !Reserved(reply) && (!foreign || namespace == schemas.SystemNamespace)
}
