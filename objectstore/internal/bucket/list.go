package bucket

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/sandstate/sandstate/internal/wait"
)

const (
	// scanBatch is how much metadata one request asks for: a few megabytes.
	scanBatch = 4096
	// parallelChecks is how many questions a listing puts to the leader at a time.
	parallelChecks = 16
	// unheardPause is the time between pulls from a consumer that the server has not heard of.
	unheardPause = 10 * time.Millisecond
)

// catalog is the metadata read so far. It lies scattered among the chunks, so to
// read it all the server has to read most of the bucket from its disk.
type catalog struct {
	mu      sync.Mutex // held throughout a listing
	objects map[string]Entry
	last    uint64 // the stream sequence read up to
}

// List returns a bucket's entries, among them all that were there from the
// start of the call to its end. What other programs keep in it is left out.
//
// Any replica supplies the metadata that is new since the last call, and the
// leader the names of the chunks' subjects. Wherever the two disagree the leader
// is asked, so that no lag can make an object pass for an unfinished upload.
func (c *Client) List(ctx context.Context, b Bucket) ([]Entry, error) {
	held, _ := c.catalogs.LoadOrStore(b, &catalog{objects: map[string]Entry{}})
	known := held.(*catalog)
	known.mu.Lock()
	defer known.mu.Unlock()
	unclaimed, err := c.subjects(ctx, b, b.chunkSubject(""))
	if err == nil {
		err = c.scan(ctx, b, known)
	}
	if err != nil {
		return nil, err
	}
	var doubtful []Entry
	for _, e := range known.objects {
		if unclaimed[e.NUID] == 0 {
			doubtful = append(doubtful, e)
		}
		delete(unclaimed, e.NUID)
	}
	for nuid := range unclaimed {
		doubtful = append(doubtful, Entry{Bucket: b, NUID: nuid})
	}
	checked, err := c.check(ctx, doubtful)
	if err != nil {
		return nil, err
	}
	for _, e := range doubtful {
		delete(known.objects, e.ID)
	}
	var uploads []Entry
	for _, e := range checked {
		if e.ID != "" {
			known.objects[e.ID] = e
		} else if e.NUID != "" {
			uploads = append(uploads, e)
		}
	}
	return slices.AppendSeq(uploads, maps.Values(known.objects)), nil
}

// check returns the leader's word on each entry, which is zero if it is gone.
func (c *Client) check(ctx context.Context, entries []Entry) ([]Entry, error) {
	checked := make([]Entry, len(entries))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelChecks)
	for i, e := range entries {
		group.Go(func() (err error) {
			if e.ID != "" {
				checked[i], err = c.Stat(ctx, e.Bucket, e.ID)
			} else {
				checked[i], err = c.statChunks(ctx, e.Bucket, e.NUID)
			}
			if errors.Is(err, ErrMissing) {
				return nil
			}
			return err
		})
	}
	return checked, group.Wait()
}

// scan reads new metadata into a catalog. It takes a consumer, because the server
// holds up a stream's writes while it answers a batch of direct gets.
func (c *Client) scan(ctx context.Context, b Bucket, into *catalog) error {
	creating, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	consumer, err := c.js.CreateConsumer(creating, b.stream(), jetstream.ConsumerConfig{
		FilterSubject: b.metaPrefix() + ">", DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: into.last + 1,
		AckPolicy: jetstream.AckNonePolicy, MemoryStorage: true, Replicas: 1, InactiveThreshold: time.Minute,
	})
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return nil
	} else if err != nil {
		return classify(err)
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), abortTimeout)
		defer cancel()
		_ = c.js.DeleteConsumer(ctx, b.stream(), consumer.CachedInfo().Name) // or else it expires
	}()
	for pending := consumer.CachedInfo().NumPending; pending > 0; {
		if ctx.Err() != nil {
			return classify(ctx.Err())
		}
		batch, err := consumer.FetchNoWait(scanBatch)
		if err != nil {
			return classify(err)
		}
		left := uint64(0)
		for msg := range batch.Messages() {
			at, err := msg.Metadata()
			if err != nil {
				return classify(err)
			}
			c.Fetched.Add(int64(len(msg.Data())))
			if id, ok := decodeID(strings.TrimPrefix(msg.Subject(), b.metaPrefix())); ok {
				into.objects[id] = describe(b, id, Chunk{Data: msg.Data(), stored: at.Timestamp})
			}
			into.last, left = at.Sequence.Stream, at.NumPending
		}
		// Other servers hear of a new consumer a little after its maker does.
		if err := batch.Error(); errors.Is(err, nats.ErrNoResponders) && wait.For(creating, unheardPause) {
			continue
		} else if err != nil {
			return classify(err)
		}
		pending = left
	}
	return nil
}
