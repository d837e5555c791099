// Package backup copies a live installation into a folder, and that into an empty NATS.
//
// A backup is one prefix of the log, and all the objects that it needs. It takes no lock
// and writes nothing to NATS, so collections go on. If one erases an object first, the
// backup moves to a later prefix, which no longer needs that, and copies what is new.
package backup

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/sandstate/sandstate/schemas"
)

const version = 1

// The contents of a backup's folder.
const (
	// manifestFile is written last, and unfinishedFile is there until then.
	manifestFile   = "backup.json"
	unfinishedFile = "unfinished"
	objectsDir     = "objects"
	// listFile has the id of every object.
	listFile     = "objects.txt"
	logFile      = "log.jsonl.zst"
	sealsFile    = "seals.jsonl.zst"
	progressFile = "progress.jsonl.zst"
)

// Manifest describes a finished backup. Its JSON is a permanent format.
type Manifest struct {
	Version int       `json:"version"`
	ID      string    `json:"id"`
	TakenAt time.Time `json:"taken_at"`
	// Replicas is how many the log had.
	Replicas int          `json:"replicas"`
	Events   uint64       `json:"events"`
	Objects  int          `json:"objects"`
	Bytes    schemas.Size `json:"bytes"`
	// Files has the SHA-256 of each file but the objects, whose names cover theirs.
	Files map[string]string `json:"files"`
	// Damage lists what the installation itself had lost.
	Damage []string `json:"damage,omitempty"`
}

func objectPath(dir, id string) string { return filepath.Join(dir, objectsDir, id[:2], id) }

func damaged(format string, args ...any) error {
	return schemas.Errorf(schemas.CodeCorrupt, "the backup is damaged: "+format, args...)
}

// open reads a backup's manifest, and checks all but its objects.
func open(dir string) (m Manifest, _ error) {
	data, err := os.ReadFile(filepath.Join(dir, manifestFile))
	if errors.Is(err, fs.ErrNotExist) {
		if _, err := os.Stat(filepath.Join(dir, unfinishedFile)); err == nil {
			return m, schemas.Errorf(schemas.CodeInvalid, "the backup in %s was never finished", dir)
		}
		return m, schemas.Errorf(schemas.CodeNotFound, "%s holds no backup: it has no %s", dir, manifestFile)
	} else if err != nil {
		return m, err
	}
	if err = json.Unmarshal(data, &m); m.Version > version {
		return m, schemas.Errorf(schemas.CodeIncompatible, "the backup's format %d is newer than this program's %d: upgrade sandstate", m.Version, version)
	} else if err != nil || m.Version < 1 || m.ID == "" {
		return m, damaged("%s is unreadable", manifestFile)
	}
	for _, name := range []string{listFile, logFile, sealsFile, progressFile} {
		if sum, err := hashFile(filepath.Join(dir, name)); errors.Is(err, fs.ErrNotExist) {
			return m, damaged("%s is missing", name)
		} else if err != nil {
			return m, err
		} else if sum != m.Files[name] {
			return m, damaged("%s does not match its hash", name)
		}
	}
	return m, nil
}
