// Package promisetest compares what the code offers with the listings in the
// folder api, which hold what every later release has to keep.
package promisetest

import (
	"flag"
	"os"
	"slices"
	"strings"
	"testing"
)

const howToAdd = "go test ./internal/promisetest ./cmd/sandstate -run Promise -promise"

var add = flag.Bool("promise", false, "add what is new to the listings in the folder api")

// Check fails if the listing has a line that offered lacks, or the reverse. With
// -promise it adds the new lines instead. It never removes one.
func Check(t testing.TB, listing string, offered []string) {
	t.Helper()
	data, err := os.ReadFile(listing)
	if err != nil {
		t.Fatal(err)
	}
	promised := strings.FieldsFunc(string(data), func(r rune) bool { return r == '\n' || r == '\r' })
	if gone := without(promised, offered); len(gone) > 0 {
		t.Errorf("%s promises these, which are gone or changed. Put them back: see docs/compatibility.md.\n%s", listing, strings.Join(gone, "\n"))
	}
	switch fresh := without(offered, promised); {
	case len(fresh) == 0:
	case !*add:
		t.Errorf("%s lacks these. Hide them, or promise them for good with `%s`.\n%s", listing, howToAdd, strings.Join(fresh, "\n"))
	default:
		all := slices.Sorted(slices.Values(append(promised, fresh...)))
		if err := os.WriteFile(listing, []byte(strings.Join(all, "\n")+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
	}
}

func without(lines, others []string) []string {
	rest := slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return slices.Contains(others, line) })
	slices.Sort(rest)
	return slices.Compact(rest)
}
