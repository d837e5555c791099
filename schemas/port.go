package schemas

import "time"

// The verbs that reach a sandbox's ports.
const (
	VerbConnect       = "connect"
	VerbSend          = "send"
	VerbReceive       = "receive"
	VerbDisconnect    = "disconnect"
	VerbPreview       = "preview"
	VerbPreviews      = "previews"
	VerbRemovePreview = "rm_preview"
)

// ConnectRequest opens a TCP connection to the guest's localhost.
type ConnectRequest struct {
	Port    int    `json:"port,omitempty"`
	Preview string `json:"preview,omitempty" jsonschema:"instead of port: the id of a preview, which must still be good"`
	Nonce   string `json:"nonce,omitempty" jsonschema:"a unique name; a repeat with it gets the same connection while that is open"`
}

// Connection names an open connection.
type Connection struct {
	ID string `json:"id"`
}

// SendRequest offers one piece to a connection. An empty one only keeps it open.
type SendRequest struct {
	ID         string `json:"id"`
	Offset     int64  `json:"offset,omitempty" jsonschema:"bytes taken before this piece; a repeat is harmless"`
	Data       string `json:"data,omitempty" jsonschema:"at most 512KiB"`
	DataBase64 []byte `json:"data_base64,omitempty" jsonschema:"instead of data, for any bytes"`
	EOF        bool   `json:"eof,omitempty" jsonschema:"end the server's input after this piece"`
	Passive    bool   `json:"passive,omitempty" jsonschema:"do not undo a pause that someone asked for"`
}

// SendReply says how much of a piece was taken.
type SendReply struct {
	Next int64 `json:"next" jsonschema:"the offset after the bytes taken"`
	Done bool  `json:"done" jsonschema:"false if the server is not reading yet: send the rest again, with its eof"`
}

// ReceiveRequest asks for what the server has written. It never undoes a pause
// that someone asked for.
type ReceiveRequest struct {
	ID     string   `json:"id"`
	Offset int64    `json:"offset,omitempty" jsonschema:"the last reply's next; only the last piece can be read again"`
	Wait   Duration `json:"wait,omitempty" jsonschema:"how long to wait if there is nothing yet, at most 1m"`
}

// ReceiveReply is a piece of what the server has written.
type ReceiveReply struct {
	Data       string `json:"data"`
	DataBase64 []byte `json:"data_base64,omitempty" jsonschema:"instead of data, if the bytes are not plain text"`
	Next       int64  `json:"next"`
	EOF        bool   `json:"eof,omitempty" jsonschema:"the server writes no more"`
}

// DisconnectRequest closes a connection.
type DisconnectRequest struct {
	ID    string `json:"id"`
	Reset bool   `json:"reset,omitempty" jsonschema:"the server sees an error instead of the end of its input"`
}

// PreviewRequest makes a link to one port.
type PreviewRequest struct {
	Port    int      `json:"port"`
	TTL     Duration `json:"ttl,omitempty" jsonschema:"how long the link is good; default 24h, at most 365d"`
	Gateway string   `json:"gateway,omitempty" jsonschema:"a gateway's public URL; by default a running gateway is asked for its own"`
}

// PreviewEvent is what an event says of a preview link.
type PreviewEvent struct {
	ID        string    `json:"id" jsonschema:"a hash of the token"`
	Port      int       `json:"port"`
	ExpiresAt time.Time `json:"expires_at"`
}

// Preview is a link to one port of one sandbox.
type Preview struct {
	PreviewEvent
	Subdomain string `json:"subdomain" jsonschema:"under a gateway's domain, the same for every link to this port of this sandbox"`
	Token     string `json:"token,omitempty" jsonschema:"given only when it is made"`
	URL       string `json:"url,omitempty" jsonschema:"given only when it is made, and if a gateway is known"`
}

// PreviewList holds the links that are still good, oldest first.
type PreviewList struct {
	Previews []Preview `json:"previews"`
}

// PreviewRemoveRequest revokes links.
type PreviewRemoveRequest struct {
	ID  string `json:"id,omitempty"`
	All bool   `json:"all,omitempty" jsonschema:"instead of id"`
}
