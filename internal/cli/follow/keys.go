package follow

import (
	"bytes"
	"context"
	"io"
	"strings"
	"time"

	"github.com/sandstate/sandstate/schemas"
)

// DefaultDetachKeys are Docker's.
const DefaultDetachKeys = "ctrl-p,ctrl-q"

const (
	// chordGap is how long the first of the detach keys waits for the next, before
	// it goes to the process like any other.
	chordGap = time.Second
	// typeAhead is how many reads wait for a process that takes no input, while
	// the detach keys are still looked for.
	typeAhead = 4096
)

// ParseKeys reads a list such as "ctrl-a,d". The word none gives no keys.
func ParseKeys(text string) (keys []byte, err error) {
	if strings.EqualFold(strings.TrimSpace(text), "none") {
		return nil, nil
	}
	for word := range strings.SplitSeq(text, ",") {
		word = strings.TrimSpace(word)
		upper := strings.ToUpper(word)
		for _, prefix := range []string{"CTRL-", "CTRL+", "C-", "^"} {
			if key, ok := strings.CutPrefix(upper, prefix); ok && len(key) == 1 && key[0] >= '@' && key[0] <= '_' {
				word = string(rune(key[0] - '@'))
			}
		}
		if len(word) != 1 {
			return nil, schemas.Errorf(schemas.CodeInvalid, "%.40q is not a list of keys: write it like ctrl-p,ctrl-q or ctrl-a,d, or say none", text)
		}
		keys = append(keys, word[0])
	}
	return keys, nil
}

// keyboard is what the user types, up to the detach keys.
type keyboard struct {
	typed chan []byte
	rest  []byte
	// left is closed after the detach keys, or when there is no more to read.
	left chan struct{}
}

func newKeyboard(ctx context.Context, r io.Reader, detach []byte) *keyboard {
	k := &keyboard{typed: make(chan []byte, typeAhead), left: make(chan struct{})}
	reads := make(chan []byte)
	go func() {
		defer close(reads)
		buf := make([]byte, 4096)
		for err := error(nil); err == nil && ctx.Err() == nil; {
			var n int
			n, err = r.Read(buf)
			send(ctx, reads, bytes.Clone(buf[:n]))
		}
	}()
	go k.scan(ctx, reads, detach)
	return k
}

func send(ctx context.Context, to chan<- []byte, data []byte) {
	if len(data) > 0 {
		select {
		case to <- data:
		case <-ctx.Done():
		}
	}
}

func (k *keyboard) scan(ctx context.Context, reads <-chan []byte, detach []byte) {
	defer close(k.left)
	defer close(k.typed)
	var held []byte // the start of the detach keys, or of nothing special
	for ctx.Err() == nil {
		var late <-chan time.Time
		if len(held) > 0 {
			late = time.After(chordGap)
		}
		select {
		case <-ctx.Done():
		case <-late:
			send(ctx, k.typed, held)
			held = nil
		case data, open := <-reads:
			data = append(held, data...)
			if before, _, found := bytes.Cut(data, detach); found && len(detach) > 0 {
				data, open = before, false
			}
			n := len(data)
			if open {
				n = max(0, n-len(detach))
				for !bytes.HasPrefix(detach, data[n:]) {
					n++
				}
			}
			held = bytes.Clone(data[n:])
			if send(ctx, k.typed, data[:n]); !open {
				return
			}
		}
	}
}

func (k *keyboard) Read(p []byte) (int, error) {
	if len(k.rest) == 0 {
		if k.rest = <-k.typed; k.rest == nil {
			return 0, io.EOF
		}
	}
	n := copy(p, k.rest)
	k.rest = k.rest[n:]
	return n, nil
}
