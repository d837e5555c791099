package storecli

import (
	"fmt"
	"iter"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/sandstate/sandstate/schemas"
)

// Visible escapes what a terminal would act on or hide, but for the characters in spare.
func Visible(text, spare string) string {
	var out strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if joiner := r == '\u200c' || r == '\u200d'; (unicode.IsGraphic(r) && (r != utf8.RuneError || size > 1)) || joiner || strings.ContainsRune(spare, r) {
			out.WriteString(text[:size])
		} else {
			out.WriteString(strings.Trim(strconv.Quote(text[:size]), `"`))
		}
		text = text[size:]
	}
	return out.String()
}

// author names who wrote an entry. Any caller can give any actor, so that is in quotes, and
// only a sandbox that the host has noted is not.
func author(e schemas.StoreEntry) string {
	if e.Sandbox != nil {
		return "sandbox/" + Visible(e.Sandbox.Name, "")
	}
	return strconv.Quote(e.Actor)
}

// glimpse returns the beginning of a value, on one line.
func glimpse(e schemas.StoreEntry) string {
	const most = 200
	if value := e.Bytes(); len(value) > most {
		return Visible(strings.ToValidUTF8(string(value[:most]), ""), "") + "…"
	}
	return Visible(string(e.Bytes()), "")
}

// value prints an entry's exact bytes, unless a terminal is going to show them.
func (env Env) value(e schemas.StoreEntry, end string) (err error) {
	switch {
	case env.JSON != nil:
		return env.JSON(e)
	case env.Terminal:
		_, err = fmt.Fprintln(env.Stdout, Visible(strings.TrimSuffix(string(e.Bytes()), "\n"), "\n\t"))
	default:
		_, err = env.Stdout.Write(append(e.Bytes(), end...))
	}
	return err
}

func (env Env) changed(e schemas.StoreEntry, err error) error {
	switch {
	case err != nil:
		return err
	case env.JSON != nil:
		return env.JSON(e)
	}
	what := "written"
	switch e.Type {
	case schemas.EntryList:
		what = "a list of " + strconv.FormatInt(e.Length, 10)
	case schemas.EntryDeleted:
		what = "deleted"
	}
	if !e.ExpiresAt.IsZero() {
		what += ", until " + stamp(e.ExpiresAt)
	}
	_, err = fmt.Fprintf(env.Stdout, "%s is %s, at revision %d\n", Visible(e.Key, ""), what, e.Revision)
	return err
}

// rows prints entries as they come, so the columns have fixed widths.
func (env Env) rows(entries iter.Seq2[schemas.StoreEntry, error], title string, last func(schemas.StoreEntry) string) error {
	const format = "%-7s  %8v  %10v  %-19s  %s\n"
	heading := fmt.Sprintf(format, "TYPE", "REVISION", "SIZE", "UPDATED", title)
	return each(entries, func(e schemas.StoreEntry) error {
		if env.JSON != nil {
			return env.JSON(e)
		}
		size := schemas.Size(e.Size).String()
		if e.Length > 0 {
			size = fmt.Sprint(e.Length, " items")
		} else if e.Type != schemas.EntryValue {
			size = "-"
		}
		_, err := fmt.Fprintf(env.Stdout, "%s"+format, heading, Visible(e.Type, ""), e.Revision, size, stamp(e.UpdatedAt), last(e))
		heading = ""
		return err
	})
}
