package proc

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/sandstate/sandstate/internal/guestproto"
)

const defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// command is a Spec with its defaults filled in and its program found.
type command struct {
	path, dir string
	argv, env []string
}

// Check reports why spec would not start, and changes nothing.
func (t *Table) Check(spec guestproto.Spec) error {
	if _, err := t.resolve(spec); err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byID[spec.ID] != nil {
		return nil
	}
	return t.checkCapacity(spec)
}

func (t *Table) resolve(spec guestproto.Spec) (command, error) {
	if len(spec.Argv) == 0 || spec.Argv[0] == "" {
		return command{}, guestproto.Errorf(guestproto.CodeInvalid, "the command names no program")
	}
	if slices.ContainsFunc(spec.Argv, hasNUL) || hasNUL(spec.Cwd) {
		return command{}, guestproto.Errorf(guestproto.CodeInvalid, "an argument or the working folder holds a NUL byte")
	}
	if err := checkEnv(spec.Env); err != nil {
		return command{}, err
	}
	home := t.home
	if checkDir(home) != nil {
		home = "/"
	}
	env := map[string]string{"PATH": defaultPath, "HOME": home, "USER": "root", "LOGNAME": "root", "LANG": "C.UTF-8"}
	t.mu.Lock()
	maps.Copy(env, t.env)
	t.mu.Unlock()
	maps.Copy(env, spec.Env)

	cmd := command{dir: within(home, spec.Cwd), argv: spec.Argv}
	for _, name := range slices.Sorted(maps.Keys(env)) {
		cmd.env = append(cmd.env, name+"="+env[name])
	}
	err := checkDir(cmd.dir)
	if err == nil {
		cmd.path, err = lookPath(spec.Argv[0], env["PATH"], cmd.dir)
	}
	return cmd, err
}

func hasNUL(s string) bool { return strings.Contains(s, "\x00") }

// checkEnv never quotes a value, since values may be secrets.
func checkEnv(env map[string]string) error {
	for name, value := range env {
		if name == "" || strings.ContainsAny(name, "=\x00") {
			name, _, _ = strings.Cut(name, "=")
			return guestproto.Errorf(guestproto.CodeInvalid, "environment variable %.64q: a name cannot be empty or hold = or NUL", name)
		}
		if hasNUL(value) {
			return guestproto.Errorf(guestproto.CodeInvalid, "environment variable %.64q holds a NUL byte", name)
		}
	}
	return nil
}

// within does not clean the result: only the kernel knows where link/.. leads.
func within(dir, path string) string {
	switch {
	case path == "":
		return dir
	case filepath.IsAbs(path):
		return path
	default:
		return strings.TrimSuffix(dir, "/") + "/" + path
	}
}

func checkDir(dir string) error {
	info, err := os.Stat(dir)
	if err != nil {
		return statError("working folder", dir, err)
	}
	if !info.IsDir() {
		return guestproto.Errorf(guestproto.CodeInvalid, "working folder %.200q is not a folder", dir)
	}
	return nil
}

func statError(what, path string, err error) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return guestproto.Errorf(guestproto.CodeNotFound, "%s %.200q does not exist", what, path)
	}
	return guestproto.Errorf(guestproto.CodeInvalid, "%s %.200q: %v", what, path, errors.Unwrap(err))
}

// lookPath searches as a shell does: the first executable file wins, and one
// that is not executable is reported only if there is no other.
func lookPath(name, search, dir string) (string, error) {
	if strings.Contains(name, "/") {
		return name, checkProgram(within(dir, name))
	}
	var refused error
	for entry := range strings.SplitSeq(search, ":") {
		path := within(within(dir, entry), name)
		err := checkProgram(path)
		if err == nil {
			return path, nil
		}
		if refused == nil && !isNotFound(err) {
			refused = err
		}
	}
	if refused != nil {
		return "", refused
	}
	return "", guestproto.Errorf(guestproto.CodeNotFound, "program %.200q is not in the sandbox's PATH", name)
}

func checkProgram(path string) error {
	info, err := os.Stat(path)
	if err != nil {
		return statError("program", path, err)
	}
	const executable = 1 // X_OK
	if !info.Mode().IsRegular() || syscall.Access(path, executable) != nil {
		return guestproto.Errorf(guestproto.CodeInvalid, "%.200q is not an executable file", path)
	}
	return nil
}

func isNotFound(err error) bool {
	e, ok := errors.AsType[*guestproto.Error](err)
	return ok && e.Code == guestproto.CodeNotFound
}
