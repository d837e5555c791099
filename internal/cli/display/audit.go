package display

import (
	"fmt"
	"io"
	"strings"

	"github.com/sandstate/sandstate/internal/audit"
)

// Audit says how much of a trail that has passed is proven, and by what.
func Audit(w io.Writer, r audit.Report) error {
	text := fmt.Sprintf("the trail of namespace %s is whole: %s, %d signed\n", r.Namespace, count(int(r.Events), "event"), r.Signed)
	if r.Signed < r.Events {
		text += fmt.Sprintf("nothing vouches for the last %s\n", count(int(r.Events-r.Signed), "event"))
	}
	if len(r.Keys) > 0 {
		text += "signed by " + Clean(strings.Join(r.Keys, ", ")) + "\n"
	}
	if len(r.Others) > 0 {
		text += "not counted, since no --key gives them: the signatures of " + Clean(strings.Join(r.Others, ", ")) + "\n"
	}
	switch {
	case r.Kept > 0:
		text += fmt.Sprintf("it extends the kept head, which covers the first %d\n", r.Kept)
	case r.Pinned:
		text += "it may have been cut short: only a --head would show that\n"
	default:
		text += "it may have been cut short, or signed anew: only a --head would show that\n"
	}
	_, err := io.WriteString(w, text)
	return err
}
