// Package link carries concurrent calls between a host and its guest over one
// byte channel that may break at any moment.
//
// Calls belong to a session, which numbers its frames and sends again what was
// not acknowledged, so a break neither loses a call nor runs one twice. No
// timeout ends a session, because a guest may be frozen for any length of time,
// and an idle link is silent.
//
// A transport may lose its last bytes in each direction when it breaks, and
// the next may begin with the remains. The host's end must see the break as an
// error; the guest's end need not notice it at all.
package link

import (
	"errors"
	"io"
)

// MaxMessage is the size of the largest request or reply.
const MaxMessage = 2 << 20

// VsockPort is where a guest that has vsock listens. Only its root may bind a
// port below 1024.
const VsockPort = 700

// version is the newest frame format that this program speaks. A session uses
// the lower of its two ends' versions.
const version = 1

// Errors of [Client.Call]. After any but ErrTooLarge the call may have run.
var (
	ErrClosed   = errors.New("the link to the guest is closed")
	ErrTooLarge = errors.New("the message is too large for the link to the guest")
	ErrProtocol = errors.New("the link's protocol was broken")
	ErrReset    = errors.New("the guest no longer knows this session")
)

// Message is a request or a reply. The link gives Code no meaning. Body belongs
// to the link once it is sent, and to the receiver once it is delivered.
type Message struct {
	Code uint16
	Body []byte
}

// wakeup tells a writer that there may be work for it.
type wakeup chan struct{}

func (w wakeup) signal() {
	select {
	case w <- struct{}{}:
	default:
	}
}

// writeFrames writes what next yields until a write fails or done is closed.
// It is apart from the reader so that reading never waits for the peer to read.
func writeFrames(w io.Writer, next func() (frame, bool), wake wakeup, done <-chan struct{}) {
	var buf []byte
	for {
		for buf = buf[:0]; len(buf) < maxPayload; {
			f, ok := next()
			if !ok {
				break
			}
			buf = f.appendTo(buf)
		}
		if len(buf) > 0 {
			if _, err := w.Write(buf); err != nil {
				return
			}
			continue
		}
		select {
		case <-wake:
		case <-done:
			return
		}
	}
}
