package install

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sandstate/sandstate/objectstore"
	"github.com/sandstate/sandstate/schemas"
)

const (
	bucketName = "sandstate-blobs-"
	// A bucket's cap is sought between these.
	smallestCap, largestCap = 1 << 20, 64 << 40
)

// settings are a bucket's. A maxBytes of zero means no cap.
type settings struct {
	replicas int
	maxBytes int64
}

func buckets(ctx context.Context, js jetstream.JetStream, o Options, replicas int, report Reporter) error {
	have, err := listBuckets(ctx, js)
	if err != nil {
		return err
	}
	numbers := append(slices.Collect(maps.Keys(have)), o.Bucket)
	slices.Sort(numbers)
	for _, n := range slices.Compact(numbers) {
		old, exists := have[n]
		want := settings{cmp.Or(o.Replicas, old.replicas, replicas), old.maxBytes}
		if n == o.Bucket {
			want.maxBytes = cmp.Or(int64(o.MaxBytes), old.maxBytes)
		}
		switch {
		case !exists && want.maxBytes == 0:
			want.maxBytes, err = addCapped(ctx, js, n, want.replicas, cmp.Or(int64(o.Room), largestCap))
		case want != old:
			if err = objectstore.AddBucket(ctx, js, n, want.replicas, want.maxBytes); tooBig(err) {
				err = schemas.Errorf(schemas.CodeStorageFull, "JetStream cannot set %v aside (%v): give a smaller --max-bytes, or raise its storage limit", schemas.Size(want.maxBytes), err)
			}
		}
		if err != nil {
			return err
		}
		limit := "no cap"
		if want.maxBytes > 0 {
			limit = "capped at " + schemas.Size(want.maxBytes).String()
		}
		report.Note("bucket %s%d: %s, replicas %d", bucketName, n, limit, want.replicas)
	}
	return nil
}

func listBuckets(ctx context.Context, js jetstream.JetStream) (map[int]settings, error) {
	found := map[int]settings{}
	list := js.ListStreams(ctx)
	for info := range list.Info() {
		number, ours := strings.CutPrefix(info.Config.Name, "OBJ_"+bucketName)
		if n, err := strconv.Atoi(number); ours && err == nil && n >= 0 && strconv.Itoa(n) == number {
			found[n] = settings{info.Config.Replicas, max(info.Config.MaxBytes, 0)}
		}
	}
	if err := list.Err(); err != nil {
		return nil, fmt.Errorf("list buckets: %w", err)
	}
	return found, nil
}

// addCapped creates a bucket that cannot fill JetStream, which would stop the
// log. An ordinary user cannot ask a server for its limit, but the server refuses
// a cap above it. So the cap comes down until it is taken, and then once more.
func addCapped(ctx context.Context, js jetstream.JetStream, n, replicas int, size int64) (int64, error) {
	for {
		next := size / 5 * 4
		err := objectstore.AddBucket(ctx, js, n, replicas, size)
		switch {
		case err == nil:
			return next, objectstore.AddBucket(context.WithoutCancel(ctx), js, n, replicas, next)
		case !tooBig(err):
			return 0, err
		case next < smallestCap:
			return 0, schemas.Errorf(schemas.CodeStorageFull, "JetStream has no storage left for a bucket (%v): raise its limit", err)
		}
		size = next
	}
}

// tooBig recognises a refused cap. A cluster words that as a failed placement,
// and an account's limit on one stream as a bad request.
func tooBig(err error) bool {
	return schemas.CodeOf(err) == schemas.CodeStorageFull ||
		err != nil && (strings.Contains(err.Error(), "insufficient storage") || strings.Contains(err.Error(), "max bytes exceeds"))
}
