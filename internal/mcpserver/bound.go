package mcpserver

import (
	"fmt"
	"iter"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// ends is a writer that keeps the first and the last bytes of any number.
type ends struct {
	limit      int
	head, tail []byte
	total      int64
}

func (e *ends) Write(p []byte) (int, error) {
	e.total += int64(len(p))
	n := min(len(p), e.limit-len(e.head))
	e.head = append(e.head, p[:n]...)
	if e.tail = append(e.tail, p[max(0, len(p)-e.limit):]...); len(e.tail) > 2*e.limit {
		e.tail = append(e.tail[:0], e.tail[len(e.tail)-e.limit:]...)
	}
	return len(p), nil
}

// text returns valid UTF-8 of at most size bytes, which is no more than the limit. If it
// has to cut, it keeps more of the end, where errors and summaries are.
func (e *ends) text(size int) string {
	if e.total <= int64(size) {
		return valid(e.head)
	}
	const longestNote = 48
	kept := max(size-longestNote, 0)
	head, tail := e.head[:kept/3], e.tail[len(e.tail)-(kept-kept/3):]
	return fmt.Sprintf("%s\n[... %d bytes left out ...]\n%s", valid(head), e.total-int64(kept), valid(tail))
}

// valid never makes text longer, as the replacement character would.
func valid(data []byte) string { return strings.ToValidUTF8(string(data), "?") }

func clip(text string, size int) string {
	e := ends{limit: size}
	_, _ = e.Write([]byte(text))
	return e.text(size)
}

// lines gives a line for each item while they fit in room, after passing over skip of them.
func lines[T any](items iter.Seq2[T, error], skip, room int, line func(T) string) (string, error) {
	var out strings.Builder
	seen := 0
	for item, err := range items {
		if err != nil {
			return "", err
		}
		if seen++; seen <= skip {
			continue
		}
		text := clip(line(item), room-1) + "\n"
		if out.Len()+len(text) > room {
			return fmt.Sprintf("%s[more follow: give skip=%d]", out.String(), seen-1), nil
		}
		out.WriteString(text)
	}
	if out.Len() == 0 {
		return "(none)", nil
	}
	return out.String(), nil
}

// paged is part of the input of every tool that lists.
type paged struct {
	Skip int `json:"skip,omitempty" jsonschema:"how many lines to pass over"`
}

func each[T any](items []T, err error) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		if err != nil {
			yield(*new(T), err)
			return
		}
		for _, item := range items {
			if !yield(item, nil) {
				return
			}
		}
	}
}

// oneLine quotes a name that could otherwise pass for more lines of a list.
func oneLine(text string) string {
	if strings.ContainsFunc(text, unicode.IsControl) || !utf8.ValidString(text) {
		return strconv.Quote(text)
	}
	return text
}
