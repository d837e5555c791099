package guestproto

import "time"

// MaxConnections is how many connections to its own ports a guest keeps open.
const MaxConnections = 256

// ConnectRequest opens a connection to a port of the guest's localhost, unless
// one with that ID is open.
type ConnectRequest struct {
	ID   string `msgpack:"id"`
	Port int    `msgpack:"port"`
	// Timeline changes whenever the guest's memory has gone back, or has been
	// forked. The connections of any other timeline are reset.
	Timeline string `msgpack:"timeline,omitempty"`
}

// SendRequest offers bytes to a connection. Those that it has had are skipped.
type SendRequest struct {
	ID     string `msgpack:"id"`
	Offset int64  `msgpack:"offset,omitempty"`
	Data   []byte `msgpack:"data,omitempty"`
	// EOF shuts the connection for writing once all of Data is taken.
	EOF bool `msgpack:"eof,omitempty"`
	// Wait is how long to wait for a server that is not reading.
	Wait time.Duration `msgpack:"wait,omitempty"`
}

// SendResult says how much of a piece the connection has had.
type SendResult struct {
	Taken int `msgpack:"taken,omitempty"`
	// Done says that it has had the whole piece, and its EOF.
	Done bool `msgpack:"done,omitempty"`
}

// ReceiveRequest asks for the bytes from Offset on, and gives up those before.
type ReceiveRequest struct {
	ID     string `msgpack:"id"`
	Offset int64  `msgpack:"offset,omitempty"`
	// Wait is how long to wait if there are none.
	Wait time.Duration `msgpack:"wait,omitempty"`
}

// Received is a piece of what a server has written.
type Received struct {
	Data []byte `msgpack:"data,omitempty"`
	// EOF says that nothing follows Data.
	EOF bool `msgpack:"eof,omitempty"`
}

// DisconnectRequest closes a connection, if it is open.
type DisconnectRequest struct {
	ID string `msgpack:"id"`
	// Reset has the server see an error instead of the end of its input.
	Reset bool `msgpack:"reset,omitempty"`
}
