package schemas

// Amounts are what a namespace may use, or uses. As a limit, zero means none.
type Amounts struct {
	Sandboxes int  `json:"sandboxes" jsonschema:"those that exist, in any state"`
	Memory    Size `json:"memory" jsonschema:"the guest memory of those that run"`
	Stored    Size `json:"stored" jsonschema:"the objects that it has stored, as of the last collection"`
}

// QuotaRequest changes the limits that it gives. Zero lifts one.
type QuotaRequest struct {
	Sandboxes *int  `json:"sandboxes,omitempty"`
	Memory    *Size `json:"memory,omitempty"`
	Stored    *Size `json:"stored,omitempty"`
}

// Quota is a namespace's limits, and how much of them it uses.
type Quota struct {
	Namespace string  `json:"namespace"`
	Limits    Amounts `json:"limits" jsonschema:"zero means no limit"`
	Used      Amounts `json:"used" jsonschema:"stored bytes are measured only while they have a limit"`
}

// The types of a quota's events, beside configured and reset.
const (
	EventAdmitted = "admitted"
	EventMeasured = "measured"
)

// QuotaEvent is the data of a quota's events. Those are in [SystemNamespace], under the
// name of the namespace that is limited.
type QuotaEvent struct {
	Limits   *Amounts   `json:"limits,omitempty"`
	Admitted *Admission `json:"admitted,omitempty"`
	Stored   *Size      `json:"stored,omitempty"`
	Detail   string     `json:"detail,omitempty" jsonschema:"the damage that a reset gets past"`
	Key      *Key       `json:"key,omitempty"`
}

// Admission sets room aside for a sandbox that is about to start.
type Admission struct {
	Sandbox string `json:"sandbox"`
	After   uint64 `json:"after" jsonschema:"it lapses once the sandbox's log has gone past this sequence"`
	Memory  Size   `json:"memory"`
}
