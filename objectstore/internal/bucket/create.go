package bucket

import (
	"context"
	"errors"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sandstate/sandstate/schemas"
)

// Create makes the bucket, or gives an existing one these settings.
func Create(ctx context.Context, js jetstream.JetStream, b Bucket, replicas int, maxBytes int64) error {
	err := create(ctx, js, b, replicas, maxBytes)
	if _, coded := errors.AsType[*schemas.Error](err); coded || err == nil {
		return err
	}
	code := schemas.CodeUnavailable
	if errors.Is(classify(err), ErrFull) {
		code = schemas.CodeStorageFull
	} else if e, ok := errors.AsType[*jetstream.APIError](err); ok && e.Code != 503 {
		code = schemas.CodeInvalid
	}
	return schemas.Errorf(code, "set up bucket %s: %v", b, err)
}

func create(ctx context.Context, js jetstream.JetStream, b Bucket, replicas int, maxBytes int64) error {
	config := jetstream.ObjectStoreConfig{
		Bucket: b.String(), Description: "sandstate layers, manifests and contents",
		Storage: jetstream.FileStorage, Replicas: replicas, MaxBytes: maxBytes,
	}
	stream, err := js.Stream(ctx, b.stream())
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		_, err = js.CreateObjectStore(ctx, config)
		return err
	} else if err != nil {
		return err
	}
	old := stream.CachedInfo().Config
	if maxBytes == 0 || (old.MaxBytes > 0 && maxBytes >= old.MaxBytes) {
		_, err = js.UpdateObjectStore(ctx, config)
		return err
	}

	// The server meets a lowered limit by deleting the oldest messages. So the
	// bucket is measured first, and takes no writes from then until the change.
	old.MaxMsgSize = 1
	if _, err = js.UpdateStream(ctx, old); err == nil {
		err = fits(ctx, stream, b, maxBytes)
	}
	if err == nil {
		_, err = js.UpdateObjectStore(ctx, config)
	}
	if err != nil {
		old.MaxMsgSize = -1
		_, undo := js.UpdateStream(context.WithoutCancel(ctx), old)
		return errors.Join(err, undo)
	}
	return nil
}

func fits(ctx context.Context, stream jetstream.Stream, b Bucket, maxBytes int64) error {
	info, err := stream.Info(ctx)
	if err != nil {
		return err
	}
	if info.State.Bytes > uint64(maxBytes) {
		return schemas.Errorf(schemas.CodeInvalid,
			"bucket %s holds %d bytes, so a limit of %d would delete data", b, info.State.Bytes, maxBytes)
	}
	return nil
}
