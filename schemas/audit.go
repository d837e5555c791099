package schemas

// AuditName is the one name of the kind audit.
const AuditName = "trail"

// The verbs of the kind audit.
const (
	VerbHead   = "head"
	VerbExport = "export"
)

// AuditHead vouches for a namespace's first events. Keep it outside NATS.
type AuditHead struct {
	Namespace string `json:"namespace"`
	Events    uint64 `json:"events" jsonschema:"how many it covers"`
	Hash      string `json:"hash" jsonschema:"their running hash"`
	Key       string `json:"key" jsonschema:"the signer's public key"`
	Note      string `json:"note" jsonschema:"all the above, signed"`
}

// AuditExportRequest asks for a piece of a namespace's trail.
type AuditExportRequest struct {
	After string `json:"after,omitempty" jsonschema:"the next of the piece before"`
}

// AuditPiece is a part of the file that verifies offline.
type AuditPiece struct {
	Data []byte `json:"data_base64,omitempty"`
	Next string `json:"next,omitempty" jsonschema:"set if more may follow"`
}
