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

	"golang.org/x/sys/unix"

	"github.com/sandstate/sandstate/internal/guestproto"
)

const defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// command is a Spec with its defaults filled in and its program found.
type command struct {
	path, dir string
	argv, env []string
	account   account
	terminal  *guestproto.TerminalSize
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
	if spec.Terminal != nil {
		if err := checkSize(*spec.Terminal); err != nil {
			return command{}, err
		}
	}
	who, err := t.account(spec.User)
	if err != nil {
		return command{}, err
	}
	t.mu.Lock()
	image, sandbox := t.image, t.env
	t.mu.Unlock()

	cmd := command{argv: spec.Argv, account: who, terminal: spec.Terminal}
	err = who.look(func() (err error) {
		who.home = firstDir(who.home)
		env := environment(spec, who, image.Env, sandbox)
		for _, name := range slices.Sorted(maps.Keys(env)) {
			cmd.env = append(cmd.env, name+"="+env[name])
		}
		cmd.dir = within(firstDir(image.Cwd, who.home), spec.Cwd)
		if err = checkDir(cmd.dir); err == nil {
			cmd.path, err = lookPath(spec.Argv[0], env["PATH"], cmd.dir)
		}
		return err
	})
	return cmd, err
}

// environment lays a command's variables over each other.
func environment(spec guestproto.Spec, who account, image, sandbox map[string]string) map[string]string {
	env := map[string]string{"PATH": defaultPath, "LANG": "C.UTF-8"}
	if spec.Terminal != nil {
		env["TERM"] = defaultTerm
	}
	personal := map[string]string{"HOME": who.home, "USER": who.name, "LOGNAME": who.name, "SHELL": who.shell}
	maps.Copy(env, personal)
	maps.Copy(env, image)
	if spec.User != "" { // an image's HOME was meant for another user
		maps.Copy(env, personal)
	}
	maps.Copy(env, sandbox)
	maps.Copy(env, spec.Env)
	return env
}

// firstDir returns the first of dirs that can be entered, or else the root.
func firstDir(dirs ...string) string {
	for _, dir := range dirs {
		if filepath.IsAbs(dir) && checkDir(dir) == nil {
			return dir
		}
	}
	return "/"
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
	if !mayExecute(dir) {
		return guestproto.Errorf(guestproto.CodeInvalid, "working folder %.200q: permission denied", dir)
	}
	return nil
}

// mayExecute answers for the thread's own access to files, as access(2) would not.
func mayExecute(path string) bool {
	return unix.Faccessat(unix.AT_FDCWD, path, unix.X_OK, unix.AT_EACCESS) == nil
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
		// A folder that is closed to the user says nothing about the program.
		if refused == nil && !isNotFound(err) && mayExecute(filepath.Dir(path)) {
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
	if !info.Mode().IsRegular() || !mayExecute(path) {
		return guestproto.Errorf(guestproto.CodeInvalid, "%.200q is not an executable file", path)
	}
	return nil
}

func isNotFound(err error) bool {
	e, ok := errors.AsType[*guestproto.Error](err)
	return ok && e.Code == guestproto.CodeNotFound
}
