package protocol

import (
	"cmp"
	"strconv"
	"strings"
	"syscall"
	"unicode"

	"golang.org/x/sys/unix"

	"github.com/sandstate/sandstate/schemas"
)

// The limits on what a command may hold.
const (
	MinMemory   = 128 << 20
	MaxDisk     = 1 << 40
	MaxPage     = 500
	MaxHeader   = 256
	maxLabels   = 64
	maxLabel    = 256
	maxEnvVars  = 256
	maxEnvName  = 256
	maxPath     = 4095
	maxArgument = 128<<10 - 1 // Linux's limit on one string
	maxArgs     = 16 << 10
	maxCommand  = 256 << 10 // arguments and environment together
)

func invalid(format string, args ...any) error {
	return schemas.Errorf(schemas.CodeInvalid, format, args...)
}

func tooLarge(what string, size, limit int) error {
	if size > limit {
		return schemas.Errorf(schemas.CodeTooLarge, "%s: %d is over the limit of %d", what, size, limit)
	}
	return nil
}

// Normalize checks the request that v points to and fills in its defaults, so
// that two spellings of one request come out equal.
func Normalize(v any) error {
	switch r := v.(type) {
	case *schemas.CreateRequest:
		return normalizeCreate(r)
	case *schemas.ResumeRequest:
		return checkOptional(schemas.KindHost, r.Host)
	case *schemas.ListRequest:
		return cmp.Or(CheckLabels(r.Labels), normalizeLimit(&r.Limit, MaxPage))
	case *schemas.EventsRequest:
		return normalizeLimit(&r.Limit, MaxPage)
	case *schemas.ExecRequest:
		return normalizeExec(r)
	case *schemas.LogsRequest:
		return cmp.Or(checkID(r.ID), checkOffset(min(r.Cursor.Stdout, r.Cursor.Stderr)))
	case *schemas.WaitRequest:
		return checkID(r.ID)
	case *schemas.KillRequest:
		n, err := ParseSignal(cmp.Or(r.Signal, "TERM"))
		r.Signal = strconv.Itoa(n)
		return cmp.Or(checkID(r.ID), err)
	case *schemas.StdinRequest:
		return cmp.Or(checkID(r.ID), checkOffset(r.Offset), normalizePiece("data", &r.Data, &r.DataBase64))
	case *schemas.WriteRequest:
		if r.Mode > 0o7777 {
			return invalid("mode %d is more than permission bits: 420 is 0644 and 493 is 0755", r.Mode)
		}
		return cmp.Or(checkPath("path", r.Path), checkOffset(r.Offset),
			checkTransfer(r.Transfer, r.More || r.Offset > 0), normalizePiece("data", &r.Data, &r.DataBase64))
	case *schemas.ReadRequest:
		return cmp.Or(checkPath("path", r.Path), checkOffset(r.Offset),
			checkTransfer(r.Transfer, r.Tar), normalizeLimit(&r.Limit, schemas.MaxPiece))
	}
	return cmp.Or(normalizeState(v), normalizePolicy(v), normalizeTerminal(v), normalizeFile(v), normalizePort(v), normalizeImport(v), normalizeRun(v),
		normalizeStore(v), normalizeDrive(v), normalizeHost(v), normalizeQuota(v))
}

func normalizeCreate(r *schemas.CreateRequest) error {
	r.Image = cmp.Or(r.Image, "base")
	r.CPUs = cmp.Or(r.CPUs, 1)
	r.Memory = wholeMiB(cmp.Or(r.Memory, 1<<30))
	r.Disk = wholeMiB(cmp.Or(r.Disk, 10<<30))
	err := cmp.Or(checkShape(r.CPUs, r.Memory, r.Disk), normalizeDurability(&r.Durability), normalizeTimers(&r.Idle, &r.Standby), normalizeEgress(&r.Egress))
	if err != nil {
		return err
	}
	r.Durability, r.Egress = cmp.Or(r.Durability, schemas.DurabilityStep), cmp.Or(r.Egress, schemas.EgressOpen)
	r.Idle, r.Standby = cmp.Or(r.Idle, defaultIdle), cmp.Or(r.Standby, schemas.StandbyForever)
	return cmp.Or(schemas.CheckName("image", r.Image), checkOptional(schemas.KindHost, r.Host), CheckLabels(r.Labels), checkEnv(r.Env, 0),
		normalizeMounts(r.Volumes), normalizeDrives(r.Drives, r.Volumes), normalizeStores(&r.Stores))
}

// wholeMiB rounds up, except for sizes so absurd that the sum would overflow.
func wholeMiB(s schemas.Size) schemas.Size { return max(s, (s+1<<20-1)&^(1<<20-1)) }

func normalizeExec(r *schemas.ExecRequest) error {
	switch {
	case len(r.Argv) == 0 || r.Argv[0] == "":
		return invalid(`argv must name a program, as in {"argv":["ls","-l"]}`)
	case r.Stream && r.Detach:
		return invalid("stream and detach exclude each other")
	case r.OpenStdin && !r.Stream && !r.Detach:
		return invalid("open_stdin needs stream or detach")
	case r.Restart && !r.Detach:
		return invalid("restart needs detach")
	}
	if err := normalizeTerminal(r); err != nil {
		return err
	}
	total := 0
	for _, arg := range r.Argv {
		if err := cmp.Or(checkString("an argument", arg), tooLarge("bytes in one argument", len(arg), maxArgument)); err != nil {
			return err
		}
		total += len(arg)
	}
	if r.Cwd != "" {
		if err := checkPath("cwd", r.Cwd); err != nil {
			return err
		}
	}
	return cmp.Or(tooLarge("arguments", len(r.Argv), maxArgs), checkEnv(r.Env, total), normalizePiece("stdin", &r.Stdin, &r.StdinBase64))
}

func checkString(what, s string) error {
	if strings.ContainsRune(s, 0) {
		return invalid("%s holds a NUL byte", what)
	}
	return nil
}

// checkEnv counts the environment towards a command that has total bytes so far.
func checkEnv(env map[string]string, total int) error {
	for name, value := range env {
		if name == "" || strings.ContainsAny(name, "=\x00") {
			return invalid("%.80q cannot name an environment variable", name)
		}
		err := cmp.Or(
			tooLarge("bytes in a variable's name", len(name), maxEnvName),
			checkString("variable "+strconv.Quote(name), value),
			tooLarge("bytes in variable "+strconv.Quote(name), len(name)+1+len(value), maxArgument))
		if err != nil {
			return err
		}
		total += len(name) + len(value)
	}
	return cmp.Or(tooLarge("environment variables", len(env), maxEnvVars), tooLarge("bytes of arguments and environment", total, maxCommand))
}

// CheckLabels checks all the labels of one sandbox.
func CheckLabels(labels map[string]string) error {
	for key, value := range labels {
		if key == "" || strings.Contains(key, "=") || strings.ContainsFunc(key+value, unicode.IsControl) {
			return invalid("bad label %.80q: it needs a key without =, and no control characters", key)
		}
		if err := tooLarge("bytes in a label's key or value", max(len(key), len(value)), maxLabel); err != nil {
			return err
		}
	}
	return tooLarge("labels", len(labels), maxLabels)
}

func checkID(id string) error {
	if id == "" {
		return invalid("id must name a process: ps lists them")
	}
	return schemas.CheckName("process", id)
}

func checkPath(field, path string) error {
	if path == "" {
		return invalid("%s is missing", field)
	}
	return cmp.Or(checkString(field, path), tooLarge("bytes in "+field, len(path), maxPath))
}

func checkOffset(offset int64) error {
	if offset < 0 {
		return invalid("an offset cannot be negative")
	}
	return nil
}

func checkTransfer(name string, needed bool) error {
	if name == "" && needed {
		return invalid("transfer is missing: give all the pieces one unique name")
	}
	if name == "" {
		return nil
	}
	return schemas.CheckName("transfer", name)
}

func normalizeLimit(limit *int, most int) error {
	if *limit < 0 {
		return invalid("limit cannot be negative")
	}
	*limit = min(cmp.Or(*limit, most), most)
	return nil
}

// normalizePiece leaves the bytes of a text and base64 pair in raw.
func normalizePiece(field string, text *string, raw *[]byte) error {
	if *text != "" && len(*raw) > 0 {
		return invalid("give %s or %[1]s_base64, not both", field)
	}
	*text, *raw = "", Join(*text, *raw)
	return tooLarge("bytes of "+field+" in one piece", len(*raw), schemas.MaxPiece)
}

// ParseSignal reads a Linux signal as kill(1) does: 9, KILL, sigkill or -KILL.
func ParseSignal(text string) (int, error) {
	name := strings.ToUpper(strings.TrimPrefix(strings.TrimSpace(text), "-"))
	n, err := strconv.Atoi(name)
	if err != nil {
		n = int(unix.SignalNum("SIG" + strings.TrimPrefix(name, "SIG")))
	}
	if n < int(syscall.SIGHUP) || n > 64 {
		return 0, invalid("%.40q is not a signal: use a name such as TERM or KILL, or a number from 1 to 64", text)
	}
	return n, nil
}

// CheckNamespace accepts a user's namespace, and the system's.
func CheckNamespace(name string) error {
	if name == schemas.SystemNamespace {
		return nil
	}
	return schemas.CheckName("namespace", name)
}
