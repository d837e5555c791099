package protocol

import "github.com/sandstate/sandstate/schemas"

// normalizeEgress leaves an empty policy empty.
func normalizeEgress(*schemas.Egress) error { return nil }
