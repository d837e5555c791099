package bucket

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sandstate/sandstate/objectstore/internal/format"
)

const (
	// scanBatch is how much metadata one request asks for: a few megabytes.
	scanBatch = 8192
	// listTimeout allows for a server that has to read a bucket from its disk.
	listTimeout = 30 * time.Second
)

// Entry is an object, or the chunks of an upload that has no metadata.
type Entry struct {
	Bucket Bucket
	// ID is empty for an upload.
	ID, NUID, Owner string
	Bytes           int64
	// Written is when the server stored the last message.
	Written time.Time
}

// List returns a bucket's entries, among them all that were there from the
// start of the call to its end. What other programs keep in it is left out.
//
// A replica supplies the metadata in bulk and the leader the names of the
// chunks' subjects. Wherever the two disagree the leader is asked, so that a
// lagging replica cannot make an object pass for an unfinished upload.
func (c *Client) List(ctx context.Context, b Bucket) ([]Entry, error) {
	unclaimed, err := c.subjects(ctx, b, b.chunkSubject(""))
	if err != nil {
		return nil, err
	}
	var entries []Entry
	var doubtful []string
	err = c.scan(ctx, b, func(id string, meta Chunk) {
		if e := describe(b, id, meta); unclaimed[e.NUID] > 0 {
			delete(unclaimed, e.NUID)
			entries = append(entries, e)
		} else {
			doubtful = append(doubtful, id)
		}
	})
	if err != nil {
		return nil, err
	}
	found := map[Entry]bool{}
	keep := func(e Entry, err error) error {
		if err == nil && !found[e] {
			found[e], entries = true, append(entries, e)
		} else if !errors.Is(err, ErrMissing) {
			return err
		}
		return nil
	}
	for _, id := range doubtful {
		if err := keep(c.Stat(ctx, b, id)); err != nil {
			return nil, err
		}
	}
	for nuid := range unclaimed {
		if err := keep(c.statChunks(ctx, b, nuid)); err != nil {
			return nil, err
		}
	}
	return entries, nil
}

// IDs adds to a set the ids that a bucket's leader has metadata for. It reads no
// message. In a very large bucket, removals meanwhile can make it skip others.
func (c *Client) IDs(ctx context.Context, b Bucket, into map[string]bool) error {
	names, err := c.subjects(ctx, b, b.metaPrefix())
	for name := range names {
		if id, ok := decodeID(name); ok {
			into[id] = true
		}
	}
	return err
}

func decodeID(token string) (string, bool) {
	id, err := base64.URLEncoding.DecodeString(token)
	return string(id), err == nil && format.ValidID(string(id))
}

// Stat asks the leader about an object. One that another program has marked as
// deleted is an entry with no NUID.
func (c *Client) Stat(ctx context.Context, b Bucket, id string) (Entry, error) {
	meta, err := c.get(ctx, b, query{Last: b.metaSubject(id)}, Leader)
	if err != nil {
		return Entry{}, err
	}
	return describe(b, id, meta), nil
}

func describe(b Bucket, id string, meta Chunk) Entry {
	e := Entry{Bucket: b, ID: id, Written: meta.stored}
	var info jetstream.ObjectInfo
	if json.Unmarshal(meta.Data, &info) == nil && !info.Deleted {
		e.NUID, e.Owner, e.Bytes = info.NUID, info.Metadata["owner"], int64(info.Size)
	}
	return e
}

// statChunks asks the leader what the chunks under a nuid are. If they are a
// whole object, the last of them gives its id.
func (c *Client) statChunks(ctx context.Context, b Bucket, nuid string) (Entry, error) {
	owner, ours := ownerOf(nuid)
	if !ours {
		return Entry{}, ErrMissing
	}
	last, err := c.get(ctx, b, query{Last: b.chunkSubject(nuid)}, Leader)
	if err != nil {
		return Entry{}, err
	}
	e, err := c.Stat(ctx, b, format.ID(last.Data))
	if (err == nil && e.NUID == nuid) || (err != nil && !errors.Is(err, ErrMissing)) {
		return e, err
	}
	if last.offset == 0 { // the first chunk, or one from before there were offsets
		last.offset = max(last.number, 0) * int64(len(last.Data))
	}
	return Entry{Bucket: b, NUID: nuid, Owner: owner, Bytes: last.offset + int64(len(last.Data)), Written: last.stored}, nil
}

// ownerOf reads the owner from a nuid, if [Client.NewUpload] made it.
func ownerOf(nuid string) (string, bool) {
	head, _, dotted := strings.Cut(nuid, ".")
	encoded, marked := strings.CutPrefix(head, "o")
	owner, err := base64.RawURLEncoding.DecodeString(encoded)
	return string(owner), dotted && marked && err == nil
}

// Remove purges an entry. An upload that has gone on since it was listed stays.
func (c *Client) Remove(ctx context.Context, e Entry) error {
	l := litter{bucket: e.Bucket}
	if e.ID != "" {
		l.subjects = append(l.subjects, e.Bucket.metaSubject(e.ID))
	} else if now, err := c.statChunks(ctx, e.Bucket, e.NUID); errors.Is(err, ErrMissing) {
		return nil
	} else if err != nil || now.ID != "" || !now.Written.Equal(e.Written) {
		return err
	}
	// The nuid comes from stored bytes, and a purge takes wildcards.
	if e.NUID != "" && !strings.ContainsAny(e.NUID, "*>") {
		l.subjects = append(l.subjects, e.Bucket.chunkSubject(e.NUID))
	}
	return c.purge(ctx, l)
}

// subjects returns the leader's count of messages for each subject under a
// prefix, by the rest of its name.
func (c *Client) subjects(ctx context.Context, b Bucket, prefix string) (map[string]uint64, error) {
	counts := map[string]uint64{}
	for offset := 0; ; {
		reply, err := c.request(ctx, "STREAM.INFO."+b.stream(),
			map[string]any{"subjects_filter": prefix + ">", "offset": offset}, listTimeout)
		if err != nil {
			return nil, err
		}
		var r struct {
			Error   *jetstream.APIError    `json:"error"`
			Total   int                    `json:"total"`
			State   jetstream.StreamState  `json:"state"`
			Cluster *jetstream.ClusterInfo `json:"cluster"`
		}
		switch err := json.Unmarshal(reply.Data, &r); {
		case err != nil:
			return nil, classify(err)
		case r.Error != nil && r.Error.ErrorCode == codeNoStream:
			return counts, nil
		case r.Error != nil:
			return nil, classify(r.Error)
		case r.Cluster != nil && len(r.Cluster.Replicas) > 0 && r.Cluster.Leader == "":
			return nil, fmt.Errorf("%w: %s has no leader", ErrAway, b)
		}
		for subject, count := range r.State.Subjects {
			counts[strings.TrimPrefix(subject, prefix)] = count
		}
		if offset += len(r.State.Subjects); offset >= r.Total || len(r.State.Subjects) == 0 {
			return counts, nil
		}
	}
}

// scan visits the metadata that replicas have, in the order of the stream.
func (c *Client) scan(ctx context.Context, b Bucket, visit func(id string, meta Chunk)) error {
	for from := uint64(1); from != 0; {
		var err error
		if from, err = c.scanFrom(ctx, b, from, visit); err != nil {
			return err
		}
	}
	return nil
}

// scanFrom visits one batch, and returns where the next begins, or 0.
func (c *Client) scanFrom(ctx context.Context, b Bucket, from uint64, visit func(string, Chunk)) (next uint64, err error) {
	if err := c.connected(); err != nil {
		return 0, err
	}
	body, err := json.Marshal(query{Seq: from, Next: b.metaPrefix() + ">", Batch: scanBatch})
	if err != nil {
		return 0, err
	}
	nc := c.js.Conn()
	replies, err := nc.SubscribeSync(nc.NewInbox())
	if err != nil {
		return 0, classify(err)
	}
	defer func() { _ = replies.Unsubscribe() }()
	if err := nc.PublishRequest(c.api+"DIRECT.GET."+b.stream(), replies.Subject, body); err != nil {
		return 0, classify(err)
	}
	for {
		waiting, cancel := context.WithTimeout(ctx, listTimeout)
		reply, err := replies.NextMsgWithContext(waiting)
		cancel()
		if err != nil {
			return 0, classify(err)
		}
		if reply.Header.Get("Status") == "204" { // the end of the batch
			if reply.Header.Get(pendingHeader) == "0" {
				return 0, nil
			}
			return next, nil
		}
		meta, err := parseDirect(reply)
		if errors.Is(err, ErrMissing) {
			return 0, nil
		} else if err != nil {
			return 0, err
		}
		c.Fetched.Add(int64(len(meta.Data)))
		if id, ok := decodeID(strings.TrimPrefix(lastValue(reply.Header, jetstream.SubjectHeader), b.metaPrefix())); ok {
			visit(id, meta)
		}
		// A server before 2.11 knows no batches, and sends one message.
		if next = meta.Seq + 1; reply.Header.Get(pendingHeader) == "" {
			return next, nil
		}
	}
}
