package backup

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/google/uuid"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sys/unix"

	"github.com/sandstate/sandstate/internal/collect"
	"github.com/sandstate/sandstate/internal/durable"
	"github.com/sandstate/sandstate/internal/failpoint"
	"github.com/sandstate/sandstate/internal/install"
	"github.com/sandstate/sandstate/internal/streams"
	"github.com/sandstate/sandstate/objectstore"
	"github.com/sandstate/sandstate/schemas"
)

const (
	// width is how many objects are copied at once.
	width = 4
	// maxRounds bounds how often collections may force a later prefix.
	maxRounds = 100
)

// Reporter hears how the work is going.
type Reporter interface {
	install.Reporter
	Count(label string, done, total int64)
}

type taker struct {
	dir    string
	store  *objectstore.Store
	report Reporter

	mu     sync.Mutex
	copied map[string]bool
	// lost holds why an object could not be read. If a later prefix needs it too, that is damage.
	lost map[string]error
}

// Take writes a backup into a folder that is new, empty, or holds an unfinished one.
// What it cannot read of the installation is listed in the manifest, and is no error.
func Take(ctx context.Context, js jetstream.JetStream, dir string, report Reporter) (m Manifest, err error) {
	defer report.Step("")
	log := streams.Leader{JS: js, Stream: schemas.LogStream}
	info, err := describe(ctx, log)
	if err != nil {
		return m, err
	}
	m = Manifest{Version: version, ID: uuid.NewString(), Replicas: info.Config.Replicas, Files: map[string]string{}}
	folder, err := claimFolder(dir)
	if err != nil {
		return m, err
	}
	defer folder.Close()
	t := &taker{dir: dir, report: report, copied: map[string]bool{}, lost: map[string]error{}}
	if t.store, err = objectstore.Open(ctx, js, objectstore.Options{}); err != nil {
		return m, err
	}
	defer t.store.Close()
	// These two speak of events, and so are read before the prefix is chosen.
	if err := errors.Join(t.copySeals(ctx, js), t.copyProgress(ctx, js)); err != nil {
		return m, err
	}
	needs, err := t.copyObjects(ctx, js)
	if err != nil {
		return m, err
	}
	failpoint.Reach("backup-copied")
	m.TakenAt, m.Damage = needs.At.UTC(), needs.Damage
	err = writeMessages(filepath.Join(dir, logFile), func(put func(*streams.Message) error) error {
		return readStream(ctx, log, needs.Through, func(message *streams.Message) error {
			m.Events++
			report.Count("copying events", int64(message.Sequence), int64(needs.Through))
			return put(message)
		})
	})
	if err != nil {
		return m, err
	}
	if m.Events < needs.Through {
		m.Damage = append(m.Damage, fmt.Sprintf("the log has lost %d of its %d events", needs.Through-m.Events, needs.Through))
	}
	report.Step("syncing")
	err = t.finish(folder, needs, &m)
	return m, err
}

func describe(ctx context.Context, stream streams.Leader) (info *jetstream.StreamInfo, err error) {
	err = persist(ctx, func() error {
		info, err = stream.Info(ctx)
		return err
	})
	return info, err
}

// claimFolder returns the folder, locked, with nothing in it but the mark of an unfinished backup.
func claimFolder(dir string) (_ *os.File, err error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	folder, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			_ = folder.Close()
		}
	}()
	if errors.Is(unix.Flock(int(folder.Fd()), unix.LOCK_EX|unix.LOCK_NB), unix.EWOULDBLOCK) {
		return nil, schemas.Errorf(schemas.CodeConflict, "another backup is being written to %s", dir)
	}
	names, err := folder.Readdirnames(0)
	switch names = slices.DeleteFunc(names, func(name string) bool { return name == "lost+found" }); {
	case err != nil:
		return nil, err
	case slices.Contains(names, manifestFile):
		return nil, schemas.Errorf(schemas.CodeAlreadyExists, "%s holds a backup already: give each its own folder", dir)
	case len(names) > 0 && !slices.Contains(names, unfinishedFile):
		return nil, schemas.Errorf(schemas.CodeAlreadyExists, "%s is not empty: give the backup a folder of its own", dir)
	}
	if err := os.WriteFile(filepath.Join(dir, unfinishedFile), nil, 0o600); err != nil {
		return nil, err
	}
	return folder, os.RemoveAll(filepath.Join(dir, objectsDir))
}

func (t *taker) copySeals(ctx context.Context, js jetstream.JetStream) error {
	seals := streams.Leader{JS: js, Stream: streams.Seals}
	info, err := describe(ctx, seals)
	if err != nil {
		return err
	}
	return writeMessages(filepath.Join(t.dir, sealsFile), func(put func(*streams.Message) error) error {
		return readStream(ctx, seals, info.State.LastSeq, put)
	})
}

// copyProgress keeps the feed's position, so that a restore announces no old event again.
func (t *taker) copyProgress(ctx context.Context, js jetstream.JetStream) error {
	return writeMessages(filepath.Join(t.dir, progressFile), func(put func(*streams.Message) error) error {
		return persist(ctx, func() error {
			mark, err := streams.Leader{JS: js, Stream: streams.Progress}.Last(ctx, streams.FeedMark)
			if mark == nil {
				return err
			}
			return put(mark)
		})
	})
}

// finish drops what only an earlier prefix needed, and writes the manifest once all else is on disk.
func (t *taker) finish(folder *os.File, needs collect.Needs, m *Manifest) error {
	var list strings.Builder
	for _, id := range slices.Sorted(maps.Keys(t.copied)) {
		info, err := os.Stat(objectPath(t.dir, id))
		if err == nil && !needs.Objects[id] {
			err = os.Remove(objectPath(t.dir, id))
		} else if err == nil {
			m.Objects, m.Bytes = m.Objects+1, m.Bytes+schemas.Size(info.Size())
			list.WriteString(id + "\n")
		}
		if err != nil {
			return err
		}
	}
	for _, id := range slices.Sorted(maps.Keys(t.lost)) {
		if needs.Objects[id] {
			m.Damage = append(m.Damage, t.lost[id].Error())
		}
	}
	err := os.WriteFile(filepath.Join(t.dir, listFile), []byte(list.String()), 0o600)
	for _, name := range []string{listFile, logFile, sealsFile, progressFile} {
		if err == nil {
			m.Files[name], err = hashFile(filepath.Join(t.dir, name))
		}
	}
	if err != nil {
		return err
	}
	data, err := json.MarshalIndent(m, "", "  ")
	if err == nil {
		err = unix.Syncfs(int(folder.Fd()))
	}
	if err == nil {
		failpoint.Reach("backup-synced")
		err = durable.WriteFile(filepath.Join(t.dir, manifestFile), append(data, '\n'), 0o600)
	}
	if err != nil {
		return err
	}
	return os.Remove(filepath.Join(t.dir, unfinishedFile))
}
