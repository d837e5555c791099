package process

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"unicode"
)

const (
	tailSize = 16 << 10
	lineSize = 400
)

// tail keeps the end of a stream. It is read only after the last write.
type tail struct {
	data []byte

	words []byte
	heard func()
}

// watch has heard called whenever the stream brings these words.
func (t *tail) watch(words string, heard func()) { t.words, t.heard = []byte(words), heard }

func (t *tail) Write(p []byte) (int, error) {
	unseen := max(0, len(t.data)-len(t.words)+1)
	t.data = append(t.data, p[max(0, len(p)-tailSize):]...)
	if t.heard != nil && bytes.Contains(t.data[unseen:], t.words) {
		t.heard()
	}
	if len(t.data) > 2*tailSize {
		t.data = slices.Delete(t.data, 0, len(t.data)-tailSize)
	}
	return len(p), nil
}

// lastLines returns up to n lines as valid UTF-8 that cannot steer a terminal.
// A kernel's panic message comes first if its trace has pushed it out of those.
func (t *tail) lastLines(n int) string {
	text := strings.Map(func(r rune) rune {
		if r == '\n' || (unicode.IsPrint(r) && r != unicode.ReplacementChar) {
			return r
		}
		return -1
	}, string(t.data[max(0, len(t.data)-tailSize):]))
	lines := strings.FieldsFunc(text, func(r rune) bool { return r == '\n' })
	cut := max(0, len(lines)-n)
	kept := lines[cut:]
	if at := slices.IndexFunc(lines[:cut], func(line string) bool { return strings.Contains(line, "Kernel panic") }); at >= 0 {
		kept = append([]string{lines[at], "..."}, kept...)
	}
	for i, line := range kept {
		kept[i] = fmt.Sprintf("%.*s", lineSize, line)
	}
	return strings.Join(kept, "\n")
}
