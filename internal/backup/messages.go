package backup

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"strings"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sandstate/sandstate/internal/failpoint"
	"github.com/sandstate/sandstate/internal/streams"
	"github.com/sandstate/sandstate/internal/wait"
	"github.com/sandstate/sandstate/schemas"
)

const (
	// window is how many messages are on their way to NATS at once.
	window = 64
	// patience is how long an outage of NATS is waited out.
	patience = time.Minute
)

// message is one line of a file that holds a stream.
type message struct {
	Subject string      `json:"subject"`
	Header  nats.Header `json:"header,omitempty"`
	Data    []byte      `json:"data"`
}

// persist repeats op while NATS is away.
func persist(ctx context.Context, op func() error) error {
	for since := (time.Time{}); ; {
		began := time.Now()
		err := op()
		if since.IsZero() || time.Since(began) > patience/2 {
			since = time.Now()
		}
		if schemas.CodeOf(err) != schemas.CodeUnavailable || errors.Is(err, streams.ErrNoStream) || time.Since(since) > patience || !wait.For(ctx, 250*time.Millisecond) {
			return err
		}
	}
}

// writeMessages makes a file of all that fill puts.
func writeMessages(path string, fill func(put func(*streams.Message) error) error) error {
	return writeFile(path, func(w io.Writer) error {
		packed, err := zstd.NewWriter(w, zstd.WithEncoderConcurrency(1))
		if err != nil {
			return err
		}
		lines := json.NewEncoder(packed)
		return errors.Join(fill(func(m *streams.Message) error {
			header := nats.Header{}
			for name, values := range m.Header {
				if !strings.HasPrefix(name, "Nats-") { // those would be taken for new orders
					header[name] = values
				}
			}
			return lines.Encode(message{m.Subject, header, m.Data})
		}), packed.Close())
	})
}

// writeFile leaves no file beside an error. It does not sync.
func writeFile(path string, fill func(io.Writer) error) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	w := bufio.NewWriter(f)
	if err = fill(w); err == nil {
		err = w.Flush()
	}
	if err = errors.Join(err, f.Close()); err != nil {
		_ = os.Remove(path) // the first failure is the one to report
	}
	return err
}

func hashFile(path string) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	h := sha256.New()
	_, err = io.Copy(h, f)
	return hex.EncodeToString(h.Sum(nil)), err
}

// readStream puts the leader's messages, in order, as far as a sequence.
func readStream(ctx context.Context, stream streams.Leader, through uint64, put func(*streams.Message) error) error {
	var position uint64
	return persist(ctx, func() error {
		tail, err := stream.Tail(ctx, position)
		if err != nil {
			return err
		}
		defer tail.Close(ctx)
		for position < through {
			batch, err := tail.Next(ctx)
			for _, m := range batch {
				if err == nil && m.Sequence <= through {
					err = put(m)
				}
			}
			if err != nil {
				return err
			}
			position = tail.Position()
		}
		return nil
	})
}

// messagesIn yields a file's messages. An error is the last thing that it yields.
func messagesIn(path string) iter.Seq2[message, error] {
	return func(yield func(message, error) bool) {
		f, err := os.Open(path)
		if err != nil {
			yield(message{}, err)
			return
		}
		defer f.Close()
		unpacked, err := zstd.NewReader(f, zstd.WithDecoderConcurrency(1))
		if err != nil {
			yield(message{}, err)
			return
		}
		defer unpacked.Close()
		for lines := json.NewDecoder(unpacked); ; {
			var m message
			if err := lines.Decode(&m); errors.Is(err, io.EOF) || !yield(m, err) || err != nil {
				return
			}
		}
	}
}

// fillStream appends those of a file's messages that the stream lacks. Each is guarded by
// the sequence before it, so that none is stored twice or out of turn.
func fillStream(ctx context.Context, stream streams.Leader, path string, progress func(done uint64)) error {
	return persist(ctx, func() error {
		info, err := stream.Info(ctx)
		if err != nil {
			return err
		}
		js, err := jetstream.New(stream.JS.Conn(), jetstream.WithPublishAsyncTimeout(10*time.Second))
		if err != nil {
			return err
		}
		defer js.CleanupPublisher()
		var sent []jetstream.PubAckFuture
		var n uint64
		for m, err := range messagesIn(path) {
			if n++; err != nil {
				return damaged("%v", err)
			} else if n <= info.State.LastSeq {
				continue
			}
			ack, err := js.PublishMsgAsync(&nats.Msg{Subject: m.Subject, Header: m.Header, Data: m.Data},
				jetstream.WithExpectStream(stream.Stream), jetstream.WithExpectLastSequence(n-1), jetstream.WithRetryAttempts(0))
			if err != nil {
				return stream.Classify(err)
			}
			if sent = append(sent, ack); len(sent) == window {
				if err := awaitAcks(ctx, stream, sent); err != nil {
					return err
				}
				sent = nil
				progress(n)
				failpoint.Reach("restore-filling")
			}
		}
		return awaitAcks(ctx, stream, sent)
	})
}

// holdsFile reports whether a stream begins with exactly a file's messages.
func holdsFile(ctx context.Context, stream streams.Leader, path string) (bool, error) {
	want, got := sha256.New(), sha256.New()
	add := func(sum io.Writer, subject string, data []byte) {
		fmt.Fprintf(sum, "%s %d\n%s", subject, len(data), data)
	}
	var count uint64
	for m, err := range messagesIn(path) {
		if err != nil {
			return false, damaged("%v", err)
		}
		add(want, m.Subject, m.Data)
		count++
	}
	err := readStream(ctx, stream, count, func(m *streams.Message) error {
		add(got, m.Subject, m.Data)
		return nil
	})
	return bytes.Equal(want.Sum(nil), got.Sum(nil)), err
}

func awaitAcks(ctx context.Context, stream streams.Leader, sent []jetstream.PubAckFuture) error {
	for _, ack := range sent {
		select {
		case <-ack.Ok():
		case err := <-ack.Err():
			return fmt.Errorf("store a message on %s: %w", ack.Msg().Subject, stream.Classify(err))
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}
