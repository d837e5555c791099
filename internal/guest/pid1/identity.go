package pid1

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Identify sets the hostname, makes it resolve and publishes the uid. A file
// that cannot be written is no reason to refuse commands, so it is only
// reported on the console.
func (m *Machine) Identify(hostname, uid string) error {
	warn(edit("/run/sandstate/uid", func(string) string { return uid + "\n" }))
	if hostname == "" {
		return nil
	}
	if err := unix.Sethostname([]byte(hostname)); err != nil {
		return os.NewSyscallError("set the hostname", err)
	}
	warn(edit("/etc/hostname", func(string) string { return hostname + "\n" }))
	warn(edit("/etc/hosts", func(old string) string { return withHost(old, hostname) }))
	return nil
}

const hostsMark = " # set by sandstate\n"

// withHost returns a hosts file in which localhost and hostname resolve. It
// changes no line but its own.
func withHost(hosts, hostname string) string {
	if hosts != "" && !strings.HasSuffix(hosts, "\n") {
		hosts += "\n"
	}
	lines := slices.Collect(strings.Lines(hosts))
	if !slices.ContainsFunc(lines, func(line string) bool {
		line, _, _ = strings.Cut(line, "#")
		return slices.Contains(strings.Fields(line), "localhost")
	}) {
		lines = append(lines, "127.0.0.1 localhost\n", "::1 localhost\n")
	}
	own := "127.0.1.1 " + hostname + hostsMark
	if i := slices.IndexFunc(lines, func(line string) bool { return strings.HasSuffix(line, hostsMark) }); i >= 0 {
		lines[i] = own
	} else {
		lines = append(lines, own)
	}
	return strings.Join(lines, "")
}

// edit replaces a file atomically, and writes nothing if nothing changes. It
// leaves alone what is not a regular file of a modest size.
func edit(path string, change func(old string) string) error {
	var old []byte
	info, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		err = os.MkdirAll(filepath.Dir(path), 0o755)
	} else if err == nil {
		if !info.Mode().IsRegular() || info.Size() > 1<<20 {
			return nil
		}
		old, err = os.ReadFile(path)
	}
	if err != nil {
		return err
	}
	text := change(string(old))
	if text == string(old) {
		return nil
	}
	temp := path + ".sandstate"
	_ = os.Remove(temp)
	if err = os.WriteFile(temp, []byte(text), 0o644); err == nil {
		err = os.Rename(temp, path)
	}
	if err != nil {
		_ = os.Remove(temp)
	}
	return err
}
