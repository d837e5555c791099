package protocol

import (
	"github.com/sandstate/sandstate/internal/egress"
	"github.com/sandstate/sandstate/schemas"
)

// normalizeEgress leaves an empty policy empty.
func normalizeEgress(text *schemas.Egress) error {
	policy, err := egress.Parse(*text)
	if err == nil && *text != "" {
		*text = policy.Canonical()
	}
	return err
}
