// Package etc reads the settings on a guest's root disk: its users, its groups
// and its image's defaults. Commands can put anything in those files, so none is
// trusted to be small, well formed or even a file.
package etc

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/sandstate/sandstate/internal/guestproto"
)

const (
	maxTable       = 16 << 20
	maxImageConfig = 256 << 10
)

// Root is the folder that holds etc. The zero value is the machine's own.
type Root string

// open cannot block, as it would on a FIFO.
func (r Root) open(path string) (*os.File, error) {
	path = filepath.Join(string(r), path)
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, errors.New("it is not a regular file")
	}
	return os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
}

// Image returns the image's defaults, which are empty if it has none.
func (r Root) Image() (guestproto.ImageConfig, error) {
	var config guestproto.ImageConfig
	f, err := r.open(guestproto.ImageConfigPath)
	if errors.Is(err, fs.ErrNotExist) {
		return config, nil
	} else if err != nil {
		return config, err
	}
	defer func() { _ = f.Close() }()
	data, err := io.ReadAll(io.LimitReader(f, maxImageConfig+1))
	switch {
	case err != nil:
		return config, err
	case len(data) > maxImageConfig:
		return config, fmt.Errorf("it is over %d bytes", maxImageConfig)
	}
	if err := json.Unmarshal(data, &config); err != nil {
		return guestproto.ImageConfig{}, err
	}
	if config.Cwd != "" {
		config.Cwd = filepath.Join("/", config.Cwd)
	}
	return config, nil
}

// User is a line of /etc/passwd.
type User struct {
	Name, Home, Shell string
	UID, GID          uint32
}

// Group is a line of /etc/group.
type Group struct {
	Name    string
	GID     uint32
	Members []string
}

// ParseID reads a uid or a gid. The highest number is none, since to the kernel
// it means no change.
func ParseID(text string) (id uint32, ok bool) {
	n, err := strconv.ParseUint(text, 10, 32)
	return uint32(n), err == nil && n != math.MaxUint32
}

// Users yields the well-formed lines of /etc/passwd.
func (r Root) Users() iter.Seq[User] {
	return table(r, "/etc/passwd", 7, func(f []string) (User, bool) {
		uid, isUID := ParseID(f[2])
		gid, isGID := ParseID(f[3])
		return User{Name: f[0], UID: uid, GID: gid, Home: f[5], Shell: f[6]}, isUID && isGID
	})
}

// Groups yields the well-formed lines of /etc/group.
func (r Root) Groups() iter.Seq[Group] {
	return table(r, "/etc/group", 4, func(f []string) (Group, bool) {
		gid, ok := ParseID(f[2])
		return Group{Name: f[0], GID: gid, Members: strings.Split(f[3], ",")}, ok
	})
}

func table[T any](r Root, path string, columns int, parse func([]string) (T, bool)) iter.Seq[T] {
	return func(yield func(T) bool) {
		f, err := r.open(path)
		if err != nil {
			return
		}
		defer func() { _ = f.Close() }()
		lines := bufio.NewScanner(io.LimitReader(f, maxTable))
		lines.Buffer(nil, 1<<20)
		for lines.Scan() {
			line := strings.TrimSpace(lines.Text())
			fields := strings.Split(line, ":")
			if len(fields) < columns || fields[0] == "" || line[0] == '#' || strings.Contains(line, "\x00") {
				continue
			}
			if row, ok := parse(fields); ok && !yield(row) {
				return
			}
		}
	}
}
