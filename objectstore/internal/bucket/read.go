package bucket

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// replicaTimeout is short because the leader can be asked instead.
const replicaTimeout = 2 * time.Second

// Source says who is to answer a read.
type Source bool

const (
	// Replica is any server with a copy. It is quick but may lag, so only an
	// answer that matches its hash means anything.
	Replica Source = false
	// Leader is the server whose word on what is missing counts.
	Leader Source = true
)

// Place is where an object's chunks are.
type Place struct {
	Bucket Bucket `msgpack:"bucket"`
	NUID   string `msgpack:"nuid"`
	// Last is the stream sequence of the last chunk.
	Last uint64 `msgpack:"last"`
}

// Chunk is one stored message, unverified.
type Chunk struct {
	Data  []byte
	Seq   uint64
	Hints []byte
	// number is the position in its object that it claims, or -1.
	number int64
	// offset is how many bytes it claims to follow, or 0.
	offset int64
	stored time.Time
}

type query struct {
	Seq  uint64 `json:"seq,omitempty"`
	Last string `json:"last_by_subj,omitempty"`
	Next string `json:"next_by_subj,omitempty"`
}

// Locate finds an object and returns its last chunk. From the leader,
// [ErrMissing] means that every bucket there is has answered.
func (c *Client) Locate(ctx context.Context, id string, from Source) (Place, Chunk, error) {
	var asked []Bucket
	failure := ErrMissing
	for pass := range 2 {
		if pass == 1 && from == Leader {
			if err := c.Refresh(ctx); err != nil {
				return Place{}, Chunk{}, err
			}
		}
		for _, b := range c.Known() {
			if slices.Contains(asked, b) {
				continue
			}
			asked = append(asked, b)
			place, last, err := c.locateIn(ctx, b, id, from)
			if err == nil {
				return place, last, nil
			} else if !errors.Is(err, ErrMissing) {
				failure = err
			}
		}
	}
	return Place{}, Chunk{}, failure
}

func (c *Client) locateIn(ctx context.Context, b Bucket, id string, from Source) (Place, Chunk, error) {
	meta, err := c.get(ctx, b, query{Last: b.metaSubject(id)}, from)
	if err != nil {
		return Place{}, Chunk{}, err
	}
	var info jetstream.ObjectInfo
	if json.Unmarshal(meta.Data, &info) != nil || info.Deleted || info.NUID == "" {
		return Place{}, Chunk{}, ErrMissing
	}
	last, err := c.get(ctx, b, query{Last: b.chunkSubject(info.NUID)}, from)
	return Place{b, info.NUID, last.Seq}, last, err
}

// At returns whatever a replica has at a stream sequence.
func (c *Client) At(ctx context.Context, b Bucket, seq uint64) (Chunk, error) {
	return c.get(ctx, b, query{Seq: seq}, Replica)
}

// Search asks the leader for chunk n of an object, starting at a guessed
// sequence. Chunks are stored in order and carry their numbers, so each miss
// both narrows the range and suggests the next guess.
func (c *Client) Search(ctx context.Context, p Place, n int64, guess uint64) (Chunk, error) {
	lo, hi := uint64(1), p.Last
	for step := 1; lo <= hi; step++ {
		// The regular bisection bounds the search when guesses are poor.
		if guess < lo || guess > hi || step%3 == 0 {
			guess = lo + (hi-lo)/2
		}
		chunk, err := c.get(ctx, p.Bucket, query{Seq: guess, Next: p.Bucket.chunkSubject(p.NUID)}, Leader)
		switch {
		case errors.Is(err, ErrMissing):
			hi = guess - 1
			continue
		case err != nil || chunk.number == n:
			return chunk, err
		case chunk.number < n:
			lo = max(chunk.Seq, guess) + 1
		default:
			hi = guess - 1
		}
		guess = chunk.Seq + uint64(n-chunk.number)
	}
	return Chunk{}, ErrMissing
}

func (c *Client) get(ctx context.Context, b Bucket, q query, from Source) (Chunk, error) {
	verb, timeout, parse := "DIRECT.GET.", replicaTimeout, parseDirect
	if from == Leader {
		verb, timeout, parse = "STREAM.MSG.GET.", requestTimeout, parseLeader
	}
	reply, err := c.request(ctx, verb+b.stream(), q, timeout)
	if err != nil {
		return Chunk{}, err
	}
	chunk, err := parse(reply)
	c.Fetched.Add(int64(len(chunk.Data)))
	return chunk, err
}

func (c *Client) request(ctx context.Context, verb string, body any, timeout time.Duration) (*nats.Msg, error) {
	if err := c.connected(); err != nil {
		return nil, err
	}
	data, err := json.Marshal(body)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if err := c.requests.Acquire(ctx, 1); err != nil {
		return nil, classify(err)
	}
	defer c.requests.Release(1)
	reply, err := c.js.Conn().RequestWithContext(ctx, c.api+verb, data)
	if err != nil {
		return nil, classify(err)
	}
	return reply, nil
}

func parseDirect(reply *nats.Msg) (Chunk, error) {
	if reply.Header.Get("Status") == "404" {
		return Chunk{}, ErrMissing
	}
	seq, err := strconv.ParseUint(lastValue(reply.Header, jetstream.SequenceHeader), 10, 64)
	if err != nil {
		return Chunk{}, fmt.Errorf("%w: %s", ErrAway, reply.Header.Get("Description"))
	}
	stored, _ := time.Parse(time.RFC3339Nano, lastValue(reply.Header, jetstream.TimeStampHeaer))
	return newChunk(seq, stored, reply.Header, reply.Data), nil
}

// lastValue returns the server's own header: a message that was copied from
// another stream may carry that one's too.
func lastValue(header nats.Header, key string) string {
	if values := header.Values(key); len(values) > 0 {
		return values[len(values)-1]
	}
	return ""
}

func parseLeader(reply *nats.Msg) (Chunk, error) {
	var r struct {
		Error   *jetstream.APIError `json:"error"`
		Message *struct {
			Seq    uint64    `json:"seq"`
			Header []byte    `json:"hdrs"`
			Data   []byte    `json:"data"`
			Time   time.Time `json:"time"`
		} `json:"message"`
	}
	switch err := json.Unmarshal(reply.Data, &r); {
	case err == nil && r.Error != nil:
		if r.Error.ErrorCode == codeNoMessage || r.Error.ErrorCode == codeNoStream {
			return Chunk{}, ErrMissing
		}
		return Chunk{}, fmt.Errorf("%w: %w", ErrAway, r.Error)
	case err != nil || r.Message == nil:
		return Chunk{}, fmt.Errorf("%w: unreadable reply", ErrAway)
	}
	header, _ := nats.DecodeHeadersMsg(r.Message.Header) // only hints depend on it
	return newChunk(r.Message.Seq, r.Message.Time, header, r.Message.Data), nil
}

func newChunk(seq uint64, stored time.Time, header nats.Header, data []byte) Chunk {
	number, err := strconv.ParseInt(header.Get(chunkHeader), 10, 64)
	if err != nil {
		number = -1
	}
	hints, _ := base64.RawURLEncoding.DecodeString(header.Get(hintsHeader))
	offset, _ := strconv.ParseInt(header.Get(offsetHeader), 10, 64)
	return Chunk{Data: data, Seq: seq, Hints: hints, number: number, offset: offset, stored: stored}
}
