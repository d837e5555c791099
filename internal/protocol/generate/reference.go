package main

import (
	"bytes"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/schemas"
)

const introduction = "<!-- Written by `go generate ./schemas`. Edit the Go types instead. -->\n" + `
# Verbs

A command is a JSON object sent to 'sandstate.cmd.<ns>.<kind>.<name>.<verb>', or to 'sandstate.cmd.<ns>.<kind>.list'.
An empty body means defaults. An unknown field is refused, while a later release may add fields to replies and events.
Verbs for operators go to the namespace '_system', which takes no others.
Keyed verbs honour an 'Idempotency-Key' header, and the others are harmless to repeat. Any verb can reply with an
[error](#error). Each document has a JSON Schema in [schemas/json](../schemas/json).

| Type | Written as |
|---|---|
| size | a number of bytes; a request may also give '"512m"', '"2G"' or '"1.5GiB"', all powers of 1024 |
| duration | '"90s"', '"1h30m"', '"7d"' or a number of seconds |
| value | any JSON |
| time | an RFC 3339 string |
| base64 | a string in standard base64, with padding |
`

// page is docs/verbs.md in the making.
type page struct{ bytes.Buffer }

func (p *page) printf(format string, args ...any) { _, _ = fmt.Fprintf(&p.Buffer, format, args...) }

func reference(all map[string]*schema) []byte {
	p := &page{}
	p.printf("%s\n| Verb | Does | Reply | Keyed | Operator |\n|---|---|---|---|---|\n", strings.ReplaceAll(introduction, "'", "`"))
	for _, v := range protocol.Verbs {
		p.printf("| [%s %s](#%[1]s-%[2]s) | %s | %s | %s | %s |\n", v.Kind, v.Name, v.Doc, link(v.Reply), yes(v.Keyed), yes(v.Operator))
	}
	p.printf("\n## Requests\n")
	for _, v := range protocol.Verbs {
		p.printf("\n### %s %s\n\n%s The reply is %s.\n", v.Kind, v.Name, v.Doc, link(v.Reply))
		p.table(all[requestFile(v)], "Required")
	}
	p.printf("\n## Replies\n")
	described := map[reflect.Type]bool{}
	for _, v := range protocol.Verbs {
		if !described[v.Reply] {
			described[v.Reply] = true
			p.printf("\n### %s\n", v.Reply.Name())
			p.table(all[replyFile(v)], "Always")
		}
	}
	p.printf("\n### Error\n")
	p.table(all["error.json"], "Always")
	p.printf("\n## Notices\n\nA published command that left no event is reported on `sandstate.notice.<ns>.<kind>.<name>.<type>`,\n"+
		"with the type `%s` or `%s`.\n", schemas.NoticeRejected, schemas.NoticeUnchanged)
	p.table(all["notice.json"], "Always")
	p.printf("\n## Sandbox events\n\n| Type | Its data always has `uid`, and |\n|---|---|\n")
	for _, t := range sandboxEvents {
		p.printf("| `%s` | %s |\n", t.name, strings.ReplaceAll("`"+strings.Join(t.always, "`, `")+"`", "``", "nothing more"))
	}
	p.table(all["sandbox.event.json"], "Always")
	p.printf("\n## Volume events\n")
	p.table(all["volume.event.json"].Properties["data"], "Always")
	p.printf("\n## Image events\n")
	p.table(all["image.event.json"].Properties["data"], "Always")
	p.printf("\n## Run events\n")
	p.table(all["run.event.json"].Properties["data"], "Always")
	p.printf("\n## Store events\n")
	p.table(all["store.event.json"].Properties["data"], "Always")
	p.printf("\n## Drive events\n")
	p.table(all["drive.event.json"].Properties["data"], "Always")
	p.printf("\n## Host events\n")
	p.table(all["host.event.json"].Properties["data"], "Always")
	return p.Bytes()
}

func link(t reflect.Type) string {
	return fmt.Sprintf("[%s](#%s)", t.Name(), strings.ToLower(t.Name()))
}

func yes(b bool) string {
	if b {
		return "yes"
	}
	return ""
}

func (p *page) table(s *schema, required string) {
	if len(s.Properties) == 0 {
		p.printf("It takes no fields.\n")
		return
	}
	p.printf("\n| Field | Type | %s | Notes |\n|---|---|---|---|\n", required)
	p.rows(s, "")
}

// listed links the lists whose items have a table of their own, by the title of
// the schema that has the list.
var listed = map[string]string{
	"The reply to sandbox list":        link(reflect.TypeFor[schemas.Sandbox]()),
	"The reply to sandbox ps":          link(reflect.TypeFor[schemas.Process]()),
	"The reply to sandbox events":      "[event](#sandbox-events)",
	"The reply to sandbox checkpoints": link(reflect.TypeFor[schemas.Checkpoint]()),
	"The reply to volume list":         link(reflect.TypeFor[schemas.Volume]()),
	"The reply to run list":            link(reflect.TypeFor[schemas.Run]()),
	"The reply to run events":          "[event](#run-events)",
	"The reply to store list":          link(reflect.TypeFor[schemas.Store]()),
	"The reply to store range":         link(reflect.TypeFor[schemas.StoreEntry]()),
	"The reply to store keys":          link(reflect.TypeFor[schemas.StoreEntry]()),
	"The reply to drive list":          link(reflect.TypeFor[schemas.Drive]()),
	"The reply to image list":          link(reflect.TypeFor[schemas.Image]()),
}

func (p *page) rows(s *schema, prefix string) {
	for _, name := range s.PropertyOrder {
		field := s.Properties[name]
		item, elsewhere := listed[s.Title]
		kind := typeName(field)
		if elsewhere = elsewhere && field.Items != nil; elsewhere {
			kind = "list of " + item
		}
		p.printf("| `%s%s` | %s | %s | %s |\n", prefix, name, kind, yes(slices.Contains(s.Required, name)), notes(field))
		p.rows(field, prefix+name+".")
		if field.Items != nil && !elsewhere {
			p.rows(field.Items, prefix+name+"[].")
		}
	}
}

func notes(s *schema) string {
	switch {
	case s.Description != "":
		return s.Description
	case s.Const != nil:
		return fmt.Sprintf("`%v`", *s.Const)
	case s.Type != "string":
		return ""
	}
	var values []string
	for _, v := range s.Examples {
		values = append(values, fmt.Sprintf("`%v`", v))
	}
	return strings.Join(values, ", ")
}

func typeName(s *schema) string {
	switch {
	case s.Format == "date-time":
		return "time"
	case s.Format != "":
		return strings.TrimPrefix(s.Format, "sandstate-")
	case s.ContentEncoding != "":
		return s.ContentEncoding
	case len(s.Types) > 0:
		return strings.Replace(strings.Join(s.Types, " or "), "array", "list", 1)
	case s.Items != nil:
		return "list of " + typeName(s.Items)
	case s.Properties == nil && s.AdditionalProperties != nil:
		return "map to " + typeName(s.AdditionalProperties)
	default:
		return s.Type
	}
}
