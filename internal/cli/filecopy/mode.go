package filecopy

import (
	"io/fs"
	"regexp"
	"strconv"
	"strings"

	"github.com/sandstate/sandstate/schemas"
)

var (
	modeClause = regexp.MustCompile(`^([ugoa]*)((?:[-+=][rwxXst]*)+)$`)
	modeAction = regexp.MustCompile(`([-+=])([rwxXst]*)`)
	modeBits   = map[rune]uint32{
		'u': 0o4700, 'g': 0o2070, 'o': 0o1007, 'a': 0o7777,
		'r': 0o444, 'w': 0o222, 'x': 0o111, 's': 0o6000, 't': 0o1000,
	}
)

// OctalMode reads permission bits such as 644, 0755 or 0o1777.
func OctalMode(text string) (bits uint32, ok bool) {
	n, err := strconv.ParseUint(strings.TrimPrefix(strings.TrimSpace(text), "0o"), 8, 12)
	return uint32(n), err == nil
}

// ApplyMode changes a file's permission bits as chmod(1) does under a umask of
// 022. The text is octal, or like +x or u=rw,go-w.
func ApplyMode(text string, bits uint32, dir bool) (uint32, error) {
	if octal, ok := OctalMode(text); ok {
		return octal, nil
	}
	for clause := range strings.SplitSeq(strings.TrimSpace(text), ",") {
		parts := modeClause.FindStringSubmatch(clause)
		if parts == nil {
			return 0, schemas.Errorf(schemas.CodeInvalid, "%.40q is not a mode: write it like 644, +x or u=rw,go=r", text)
		}
		who, cleared := unionOf(parts[1]), unionOf(parts[1])
		if who == 0 {
			who, cleared = 0o7755, 0o7777
		}
		for _, action := range modeAction.FindAllStringSubmatch(parts[2], -1) {
			what := unionOf(action[2])
			if strings.Contains(action[2], "X") && (dir || bits&0o111 != 0) {
				what |= 0o111
			}
			switch what &= who; action[1] {
			case "+":
				bits |= what
			case "-":
				bits &^= what
			default:
				bits = bits&^cleared | what
			}
		}
	}
	return bits, nil
}

func unionOf(letters string) (bits uint32) {
	for _, letter := range letters {
		bits |= modeBits[letter]
	}
	return bits
}

// FileMode turns permission bits into Go's.
func FileMode(bits uint32) fs.FileMode {
	mode := fs.FileMode(bits).Perm()
	for i, special := range []fs.FileMode{fs.ModeSticky, fs.ModeSetgid, fs.ModeSetuid} {
		if bits&(0o1000<<i) != 0 {
			mode |= special
		}
	}
	return mode
}
