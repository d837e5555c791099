package guestos

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/sandstate/sandstate/internal/durable"
	"github.com/sandstate/sandstate/schemas"
)

const (
	indexFile = "assets.json"
	// grace is how long a replaced file stays, for those who were given its path.
	grace = time.Hour
)

// cache is one architecture's part of the cache folder. A file counts once the
// index names it, and both are put in place by a rename.
type cache struct {
	dir string
	index
}

type index struct {
	Kernel  entry            `json:"kernel"`
	Modules entry            `json:"modules"`
	Fsck    entry            `json:"e2fsck"`
	Initrd  entry            `json:"initrd"`
	Images  map[string]entry `json:"images"`
	// Drivers names those that were looked for when Modules was made.
	Drivers string `json:"drivers,omitempty"`
}

type entry struct {
	File string `json:"file"`
	// From is a digest of the inputs, or empty for the distribution's packages.
	From string `json:"from,omitempty"`
}

func openCache(dir string) (c *cache, err error) {
	if dir == "" {
		if dir, err = DefaultDir(); err != nil {
			return nil, err
		}
	}
	if dir, err = filepath.Abs(filepath.Join(dir, "guest-"+runtime.GOARCH)); err != nil {
		return nil, err
	}
	c = &cache{dir: dir}
	return c, c.read()
}

func (c *cache) read() error {
	c.index = index{}
	data, err := os.ReadFile(c.path(indexFile))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err == nil && json.Unmarshal(data, &c.index) != nil {
		return schemas.Errorf(schemas.CodeCorrupt, "%s is damaged: delete it and run sandstate setup", c.path(indexFile))
	}
	if c.Images == nil {
		c.Images = map[string]entry{}
	}
	return nil
}

func (c *cache) path(name string) string { return filepath.Join(c.dir, name) }

func (c *cache) has(e entry) bool {
	_, err := os.Stat(c.path(e.File))
	return e.File != "" && err == nil
}

// current reports whether e exists and was made from the given inputs. With no
// inputs given, whatever exists is current.
func (c *cache) current(e entry, from string) bool {
	return c.has(e) && (from == "" || from == e.From)
}

func (c *cache) assets() Assets {
	a := Assets{Arch: runtime.GOARCH, Kernel: c.path(c.Kernel.File), Initrd: c.path(c.Initrd.File), Images: map[string]string{}}
	if c.has(c.Fsck) {
		a.Fsck = c.path(c.Fsck.File)
	}
	for name, e := range c.Images {
		if c.has(e) {
			a.Images[name] = c.path(e.File)
		}
	}
	return a
}

// adopt moves a finished file into the cache, named for its kind and contents.
func (c *cache) adopt(path, kind, from string) (entry, error) {
	sum, err := digestFile(path)
	if err != nil {
		return entry{}, err
	}
	e := entry{File: kind + "-" + sum[:16], From: from}
	return e, rename(path, c.path(e.File))
}

// commit writes the index, and removes the files that it has not named for a while.
func (c *cache) commit() error {
	old := &cache{dir: c.dir}
	if err := old.read(); err != nil {
		return err
	}
	now := time.Now()
	for _, name := range old.files() {
		if !slices.Contains(c.files(), name) {
			_ = os.Chtimes(c.path(name), now, now) // starts its grace, if it is still there
		}
	}
	data, err := json.MarshalIndent(c.index, "", "\t")
	if err != nil {
		return err
	}
	next := c.path(indexFile + ".new")
	if err := os.WriteFile(next, data, 0o644); err != nil {
		return err
	}
	if err := rename(next, c.path(indexFile)); err != nil {
		return err
	}
	files, err := os.ReadDir(c.dir)
	for _, f := range files {
		unnamed := !f.IsDir() && strings.Contains(f.Name(), "-") && !slices.Contains(c.files(), f.Name())
		if info, err := f.Info(); unnamed && err == nil && now.Sub(info.ModTime()) > grace {
			_ = os.Remove(c.path(f.Name())) // the next commit tries again
		}
	}
	return err
}

func (x index) files() (names []string) {
	for _, e := range append(slices.Collect(maps.Values(x.Images)), x.Kernel, x.Modules, x.Fsck, x.Initrd) {
		if e.File != "" {
			names = append(names, e.File)
		}
	}
	return names
}

// rename syncs first, so that not even a power cut leaves a partial file under the new name.
func rename(from, to string) error {
	if err := durable.Sync(from); err != nil {
		return err
	}
	return os.Rename(from, to)
}

func digest(parts ...[]byte) string {
	h := sha256.New()
	for _, part := range parts {
		h.Write(part)
	}
	return hex.EncodeToString(h.Sum(nil))
}

func digestFile(path string) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer func() { _ = f.Close() }()
	h := sha256.New()
	_, err = io.Copy(h, f)
	return hex.EncodeToString(h.Sum(nil)), err
}
