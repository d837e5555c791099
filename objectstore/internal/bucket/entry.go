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

// listTimeout allows for a server that has to sort very many subjects.
const listTimeout = 30 * time.Second

// Entry is an object, or the chunks of an upload that has no metadata.
type Entry struct {
	Bucket Bucket
	// ID is empty for an upload.
	ID, NUID, Owner string
	Bytes           int64
	// Written is when the server stored the last message.
	Written time.Time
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
	e := Entry{Bucket: b, ID: id, Written: meta.stored.UTC()}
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
