// Package bucket speaks the wire format of JetStream object stores: it finds
// the buckets, reads single messages from a replica or the leader, and writes
// an object so that it is listed only once it is whole. It lists and removes
// objects, and does not look inside chunks.
package bucket

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/semaphore"

	"github.com/sandstate/sandstate/schemas"
)

const (
	prefix = "sandstate-blobs-"

	chunkHeader  = "Sandstate-Chunk"
	offsetHeader = "Sandstate-Offset"
	hintsHeader  = "Sandstate-Hints"

	requestTimeout = 5 * time.Second
	// maxRequests bounds the replies on their way, which the server would
	// otherwise queue until it drops the connection as too slow.
	maxRequests = 64
)

var (
	// ErrAway is wrapped by every failure that says nothing about the data.
	ErrAway = errors.New("JetStream is not answering")
	// ErrMissing is a server's word that it has no such message.
	ErrMissing = errors.New("missing")
	// ErrFull is wrapped by a refusal for lack of space.
	ErrFull = errors.New("out of space")
)

// Bucket is the number of an object store.
type Bucket int

func (b Bucket) String() string { return prefix + strconv.Itoa(int(b)) }

func (b Bucket) stream() string { return "OBJ_" + b.String() }

func (b Bucket) chunkSubject(nuid string) string { return "$O." + b.String() + ".C." + nuid }

func (b Bucket) metaPrefix() string { return "$O." + b.String() + ".M." }

func (b Bucket) metaSubject(id string) string {
	return b.metaPrefix() + base64.URLEncoding.EncodeToString([]byte(id))
}

// Client reaches all the buckets of one JetStream.
type Client struct {
	// Patience is how long Retry goes on after a first failure.
	Patience time.Duration
	// Fetched and Stored count the payload bytes of messages.
	Fetched, Stored atomic.Int64

	js        jetstream.JetStream
	publisher jetstream.JetStream // our own, so that nobody else fills its window
	api       string
	requests  *semaphore.Weighted
	known     atomic.Pointer[[]Bucket]
	catalogs  sync.Map // of *catalog, by Bucket

	litter   chan litter
	stop     context.CancelFunc
	sweeping sync.WaitGroup
}

// NewClient returns a client that knows no bucket until Refresh.
func NewClient(js jetstream.JetStream) (*Client, error) {
	publisher, err := jetstream.New(js.Conn(), jetstream.WithPublishAsyncTimeout(maxAckWait))
	if err != nil {
		return nil, err
	}
	c := &Client{
		Patience: 10 * time.Second, js: js, publisher: publisher, api: jetstream.DefaultAPIPrefix,
		requests: semaphore.NewWeighted(maxRequests), litter: make(chan litter, maxLitter),
	}
	if o := js.Options(); o.Domain != "" {
		c.api = "$JS." + o.Domain + ".API."
	} else if o.APIPrefix != "" {
		c.api = strings.TrimSuffix(o.APIPrefix, ".") + "."
	}
	c.known.Store(new([]Bucket))
	ctx, stop := context.WithCancel(context.Background())
	c.stop = stop
	c.sweeping.Go(func() { c.sweep(ctx) })
	return c, nil
}

// Close ends the client's background work. The connection stays open.
func (c *Client) Close() {
	c.stop()
	c.sweeping.Wait()
	c.publisher.CleanupPublisher()
}

// Known returns the buckets as last listed, newest first.
func (c *Client) Known() []Bucket { return *c.known.Load() }

// Refresh lists the buckets again.
func (c *Client) Refresh(ctx context.Context) error {
	if err := c.connected(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	var found []Bucket
	names := c.js.StreamNames(ctx)
	for name := range names.Name() {
		n, err := strconv.Atoi(strings.TrimPrefix(name, "OBJ_"+prefix))
		if err == nil && n >= 0 && Bucket(n).stream() == name {
			found = append(found, Bucket(n))
		}
	}
	if err := cmp.Or(names.Err(), ctx.Err()); err != nil {
		return classify(err)
	}
	slices.Sort(found)
	slices.Reverse(found)
	c.known.Store(&found)
	return nil
}

// connected keeps requests out of the reconnect buffer, where they would wait
// out their timeout and be sent long after anyone cares.
func (c *Client) connected() error {
	if nc := c.js.Conn(); !nc.IsConnected() {
		return fmt.Errorf("%w: the connection is %s", ErrAway, strings.ToLower(nc.Status().String()))
	}
	return nil
}

// Retry calls op until it returns anything but [ErrAway]. When patience runs
// out the error is CodeUnavailable.
func (c *Client) Retry(ctx context.Context, op func() error) error {
	var since time.Time
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, 250*time.Millisecond) {
		err := op()
		if !errors.Is(err, ErrAway) {
			return err
		}
		if since.IsZero() {
			since = time.Now()
		}
		if time.Since(since) >= c.Patience || c.js.Conn().IsClosed() {
			return schemas.Errorf(schemas.CodeUnavailable, "%v", err)
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return fmt.Errorf("%s: %w", err.Error(), ctx.Err()) // no longer ErrAway, so that nobody retries
		}
	}
}

// The server's error codes that matter here.
const (
	codeAccountFull  = 10002
	codeServerFull   = 10023
	codeStorageFull  = 10047
	codeStoreFailed  = 10077
	codeNoMessage    = 10037
	codeNoStream     = 10059
	codeWrongLastSeq = 10071
)

func apiCode(err error) jetstream.ErrorCode {
	if e, ok := errors.AsType[*jetstream.APIError](err); ok {
		return e.ErrorCode
	}
	return 0
}

// classify wraps a failed call in [ErrFull] or [ErrAway].
func classify(err error) error {
	switch apiCode(err) {
	case codeAccountFull, codeServerFull, codeStorageFull:
		return fmt.Errorf("%w: %w", ErrFull, err)
	case codeStoreFailed:
		// The code also stands for a store that is shutting down.
		if text := err.Error(); strings.Contains(text, "maximum") || strings.Contains(text, "no space left") {
			return fmt.Errorf("%w: %w", ErrFull, err)
		}
	}
	if errors.Is(err, nats.ErrMaxPayload) {
		return fmt.Errorf("the NATS server needs a max_payload of 1 MiB: %w", err)
	}
	return fmt.Errorf("%w: %w", ErrAway, err)
}
