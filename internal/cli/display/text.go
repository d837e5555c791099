// Package display writes for people: tables, events and progress. Nothing that
// passes through it can control a terminal.
package display

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// Clean spells out whatever in text is not a visible character or a space:
// controls, line breaks, marks of direction and bytes that are not UTF-8.
func Clean(text string) string {
	var b strings.Builder
	for text != "" {
		r, n := utf8.DecodeRuneInString(text)
		if unicode.IsGraphic(r) && (r != utf8.RuneError || n > 1) {
			b.WriteString(text[:n])
		} else {
			b.WriteString(strings.Trim(strconv.QuoteToASCII(text[:n]), `"`))
		}
		text = text[n:]
	}
	return b.String()
}

// CleanJSON escapes the characters that compact JSON may hold as they are, and
// that a terminal would obey. The value stays the same.
func CleanJSON(compact []byte) []byte {
	out := make([]byte, 0, len(compact)+1)
	for _, r := range string(compact) {
		if unicode.IsGraphic(r) {
			out = utf8.AppendRune(out, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			out = fmt.Appendf(out, `\u%04x`, unit)
		}
	}
	return out
}

// Line writes one line, whatever the arguments hold.
func Line(w io.Writer, format string, args ...any) error {
	_, err := fmt.Fprintln(w, Clean(fmt.Sprintf(format, args...)))
	return err
}

// after puts lead before text, if there is any.
func after(lead, text string) string {
	if text == "" {
		return ""
	}
	return lead + text
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return strconv.Itoa(n) + " " + noun
}

// Table writes rows in aligned columns, with a dash for an empty cell.
func Table(w io.Writer, rows [][]string) error {
	tw := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			if cells[i] = Clean(cell); cell == "" {
				cells[i] = "-"
			}
		}
		if _, err := fmt.Fprintln(tw, strings.Join(cells, "\t")); err != nil {
			return err
		}
	}
	return tw.Flush()
}

func labels(m map[string]string) string {
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(m)) {
		pairs = append(pairs, key+"="+m[key])
	}
	return strings.Join(pairs, ",")
}

// age gives the time since t in its largest unit.
func age(t time.Time) string {
	switch d := max(time.Since(t), 0); {
	case t.IsZero():
		return ""
	case d < 2*time.Minute:
		return fmt.Sprintf("%ds", d/time.Second)
	case d < 2*time.Hour:
		return fmt.Sprintf("%dm", d/time.Minute)
	case d < 48*time.Hour:
		return fmt.Sprintf("%dh", d/time.Hour)
	default:
		return fmt.Sprintf("%dd", d/(24*time.Hour))
	}
}

func stamp(t time.Time) string { return t.Local().Format(time.RFC3339) }

// commandLine quotes the arguments whose ends would otherwise be unclear.
func commandLine(argv []string) string {
	words := slices.Clone(argv)
	for i, word := range words {
		if word == "" || strings.ContainsAny(word, " \"'") {
			words[i] = strconv.Quote(word)
		}
	}
	return strings.Join(words, " ")
}
