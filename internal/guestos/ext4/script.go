package ext4

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/sandstate/sandstate/internal/guestos/tool"
)

// script is the debugfs commands that give an image's files their attributes.
type script struct {
	dir    string // where debugfs runs, and finds the values of extended attributes
	text   strings.Builder
	values int
}

// set describes one file. Without a it is a folder that no entry named.
func (s *script) set(name string, info fs.FileInfo, a *attrs) error {
	if a == nil {
		a = &attrs{mode: 0o755, mtime: info.ModTime()}
	}
	file := quote(path.Join("/", name))
	kind := int64(info.Sys().(*syscall.Stat_t).Mode & syscall.S_IFMT)
	fmt.Fprintf(&s.text, "sif %[1]s mode 0%[2]o\nsif %[1]s uid %[3]d\nsif %[1]s gid %[4]d\nsif %[1]s mtime @%[5]d\n",
		file, kind|a.mode, a.uid, a.gid, max(a.mtime.Unix(), 0))
	for key, value := range a.xattrs {
		s.values++
		valueFile := fmt.Sprint("value", s.values)
		if err := os.WriteFile(filepath.Join(s.dir, valueFile), []byte(value), 0o600); err != nil {
			return err
		}
		fmt.Fprintf(&s.text, "ea_set -f %s -- %s %s\n", valueFile, file, quote(key))
	}
	return nil
}

func (s *script) run(ctx context.Context, image string) error {
	// debugfs reads options from whatever follows a question mark in its argument.
	if err := os.Symlink(image, filepath.Join(s.dir, "image")); err != nil {
		return err
	}
	cmd := tool.Command(ctx, s.dir, "debugfs", "-w", "-f", "-", "image")
	cmd.Stdin = strings.NewReader(s.text.String())
	_, stderr, err := tool.Run(ctx, cmd)
	if err != nil {
		return err
	}
	// A failed command shows only as a line after the version banner.
	if _, complaints, _ := strings.Cut(stderr, "\n"); complaints != "" {
		return fmt.Errorf("set owners and modes: %s", tool.LastLines(complaints))
	}
	return nil
}

func quote(word string) string { return `"` + strings.ReplaceAll(word, `"`, `""`) + `"` }
