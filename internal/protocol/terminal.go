package protocol

import (
	"cmp"
	"math"
	"strings"
	"unicode"

	"github.com/sandstate/sandstate/schemas"
)

const maxUser = 256

var terminalVerbs = []Verb{
	verb[schemas.ResizeRequest, schemas.ResizeReply](schemas.KindSandbox, schemas.VerbResize, false, "Set the size of a process's terminal."),
}

// normalizeTerminal is also given each exec, for its user and terminal.
func normalizeTerminal(v any) error {
	switch r := v.(type) {
	case *schemas.ExecRequest:
		if r.Terminal != nil {
			size := *r.Terminal
			size.Rows, size.Cols = cmp.Or(size.Rows, 24), cmp.Or(size.Cols, 80)
			// A detached terminal is there for someone to attach to.
			r.Terminal, r.OpenStdin = &size, r.OpenStdin || r.Detach
			if err := checkTerminal(size.Rows, size.Cols); err != nil {
				return err
			}
		}
		return normalizeUser(&r.User)
	case *schemas.ResizeRequest:
		return cmp.Or(checkID(r.ID), checkTerminal(r.Rows, r.Cols))
	}
	return nil
}

func checkTerminal(rows, cols int) error {
	if min(rows, cols) < 1 || max(rows, cols) > math.MaxUint16 {
		return invalid("rows and cols must each be 1 to %d", math.MaxUint16)
	}
	return nil
}

func normalizeUser(user *string) error {
	if *user == "" {
		return nil
	}
	name, group, _ := strings.Cut(strings.TrimSpace(*user), ":")
	odd := func(r rune) bool { return r == ':' || unicode.IsSpace(r) || unicode.IsControl(r) }
	if name == "" || len(*user) > maxUser || strings.ContainsFunc(name+group, odd) {
		return invalid("%.80q is not a user: give a name or uid, and optionally :group", *user)
	}
	*user = strings.TrimSuffix(name+":"+group, ":")
	return nil
}
