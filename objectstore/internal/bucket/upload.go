package bucket

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	// MaxOwner bounds an owner tag, which becomes part of a subject.
	MaxOwner = 128

	maxAckWait = 30 * time.Second
	// maxHints keeps a header within the server's 64 KiB. Dropping hints costs
	// only speed.
	maxHints = 45 << 10
)

// Upload is one attempt to store an object.
//
// A chunk is never sent twice: after a lost ack a second copy might land
// beside the first or behind its successors, and ordinary readers take a
// subject's messages as they come. After any error the caller aborts, and may
// start over, on a subject that no straggler can reach.
//
// One goroutine may Send while another waits for acks.
type Upload struct {
	client  *Client
	bucket  Bucket
	owner   string
	nuid    string
	ackWait time.Duration

	digest hash.Hash
	size   uint64
	chunks uint32
	newest *Ack   // of the last message sent
	id     string // once the metadata may be stored

	acked uint64 // the last chunk's sequence
}

// Ack is the answer due for one message.
type Ack struct {
	future   jetstream.PubAckFuture
	answered bool
}

// NewUpload starts an object. ackWait is how long to wait for each next ack.
func (c *Client) NewUpload(b Bucket, owner string, ackWait time.Duration) *Upload {
	return &Upload{
		client: c, bucket: b, owner: owner, ackWait: min(ackWait, maxAckWait), digest: sha256.New(),
		nuid: "o" + base64.RawURLEncoding.EncodeToString([]byte(owner)) + "." + rand.Text(),
	}
}

// Send publishes the next chunk without waiting. The caller bounds how many
// are on their way.
func (u *Upload) Send(data, hints []byte) (*Ack, error) {
	msg := nats.NewMsg(u.bucket.chunkSubject(u.nuid))
	msg.Data = data
	msg.Header.Set(chunkHeader, strconv.FormatUint(uint64(u.chunks), 10))
	if u.size > 0 {
		msg.Header.Set(offsetHeader, strconv.FormatUint(u.size, 10))
	}
	if len(hints) > 0 {
		msg.Header.Set(hintsHeader, base64.RawURLEncoding.EncodeToString(hints[:min(len(hints), maxHints)]))
	}
	u.digest.Write(data)
	u.size += uint64(len(data))
	u.chunks++
	return u.publish(msg)
}

func (u *Upload) publish(msg *nats.Msg) (*Ack, error) {
	if err := u.client.connected(); err != nil {
		return nil, err
	}
	future, err := u.client.publisher.PublishMsgAsync(msg, jetstream.WithRetryAttempts(0))
	if err != nil {
		return nil, classify(err)
	}
	u.newest = &Ack{future: future}
	return u.newest, nil
}

// Wait returns the sequence at which a chunk was stored. It is called for
// every chunk, in order.
func (u *Upload) Wait(ctx context.Context, ack *Ack) (uint64, error) {
	seq, err := u.await(ctx, ack, u.ackWait)
	if err != nil {
		return 0, err
	}
	if seq <= u.acked {
		return 0, fmt.Errorf("%w: chunks were stored out of order", ErrAway)
	}
	u.acked = seq
	return seq, nil
}

func (u *Upload) await(ctx context.Context, ack *Ack, timeout time.Duration) (uint64, error) {
	timer := time.NewTimer(timeout)
	defer timer.Stop()
	select {
	case stored := <-ack.future.Ok():
		ack.answered = true
		u.client.Stored.Add(int64(len(ack.future.Msg().Data)))
		return stored.Sequence, nil
	case err := <-ack.future.Err():
		ack.answered = apiCode(err) != 0 || errors.Is(err, jetstream.ErrNoStreamResponse)
		return 0, classify(err)
	case <-timer.C:
		return 0, fmt.Errorf("%w: no ack within %v", ErrAway, timeout)
	case <-ctx.Done():
		return 0, context.Cause(ctx)
	}
}

// Commit makes the object visible. Every chunk must have been acknowledged,
// and nobody else can have stored this id.
func (u *Upload) Commit(ctx context.Context, id, kind string) (Place, error) {
	meta, err := json.Marshal(jetstream.ObjectInfo{
		ObjectMeta: jetstream.ObjectMeta{Name: id, Metadata: map[string]string{"kind": kind, "owner": u.owner}},
		Bucket:     u.bucket.String(), NUID: u.nuid, ModTime: time.Now().UTC(),
		Size: u.size, Chunks: u.chunks, Digest: jetstream.GetObjectDigestValue(u.digest),
	})
	if err != nil {
		return Place{}, err
	}
	u.id = id
	// The guard makes this message safe to repeat.
	err = u.client.Retry(ctx, func() error {
		msg := nats.NewMsg(u.bucket.metaSubject(id))
		msg.Data = meta
		msg.Header.Set(jetstream.MsgRollup, jetstream.MsgRollupSubject)
		msg.Header.Set(jetstream.ExpectedLastSubjSeqHeader, "0")
		ack, err := u.publish(msg)
		if err != nil {
			return err
		}
		if _, err = u.await(ctx, ack, u.ackWait); apiCode(err) == codeWrongLastSeq {
			// An earlier copy, whose ack was lost, if the leader agrees.
			if place, _, lookup := u.client.locateIn(ctx, u.bucket, id, Leader); lookup == nil && place.NUID == u.nuid {
				return nil
			}
		}
		return err
	})
	return Place{u.bucket, u.nuid, u.acked}, err
}
