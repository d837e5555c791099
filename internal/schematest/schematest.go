// Package schematest validates traffic against the committed JSON Schemas.
//
// It is stricter than they are. They leave room for later releases, whereas
// here a field, state, code or event type that they do not list is an error.
package schematest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/sandstate/sandstate/schemas"
)

// ValidateRequest checks the body of a command. An empty one means defaults.
func ValidateRequest(kind, verb string, body []byte) error {
	if len(bytes.TrimSpace(body)) == 0 {
		body = []byte("{}")
	}
	return validate(kind+"."+verb+".request.json", body)
}

// ValidateReply checks the reply to a command, which may be an error.
func ValidateReply(kind, verb string, body []byte) error {
	var reply struct {
		Error  json.RawMessage   `json:"error"`
		Events []json.RawMessage `json:"events"`
	}
	if json.Unmarshal(body, &reply) == nil && reply.Error != nil {
		return validate("error.json", body)
	}
	err := validate(kind+"."+verb+".reply.json", body)
	for _, e := range reply.Events {
		err = errors.Join(err, ValidateEvent(e))
	}
	return err
}

// ValidateEvent checks a CloudEvent of the log or the feed, with its data.
func ValidateEvent(body []byte) error {
	var event struct {
		Type string `json:"type"`
	}
	if err := json.Unmarshal(body, &event); err != nil {
		return err
	}
	tokens := strings.Split(event.Type, ".")
	if len(tokens) != 3 {
		return fmt.Errorf("the type %q is not sandstate.KIND.TYPE", event.Type)
	}
	return validate(tokens[1]+".event.json", body)
}

// ValidateNotice checks a notice.
func ValidateNotice(body []byte) error { return validate("notice.json", body) }

// ValidateSandbox checks a value in the KV bucket of sandboxes.
func ValidateSandbox(body []byte) error { return validate(schemas.KindSandbox+".json", body) }

func validate(name string, body []byte) error {
	all, err := load()
	if err != nil {
		return err
	}
	if all[name] == nil {
		return fmt.Errorf("there is no schema %s", name)
	}
	var value any
	if err = json.Unmarshal(body, &value); err == nil {
		err = all[name].Validate(value)
	}
	if err != nil {
		return fmt.Errorf("%s refuses %.2000s: %w", name, body, err)
	}
	return nil
}

// startDir is taken before any test can leave its package's folder.
var startDir, startErr = os.Getwd()

var load = sync.OnceValues(func() (map[string]*jsonschema.Resolved, error) {
	dir, err := findSchemas()
	if err != nil {
		return nil, err
	}
	files, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	all := map[string]*jsonschema.Resolved{}
	for _, f := range files {
		if all[f.Name()], err = read(filepath.Join(dir, f.Name())); err != nil {
			return nil, fmt.Errorf("read %s: %w", f.Name(), err)
		}
	}
	return all, nil
})

func findSchemas() (string, error) {
	for dir := startDir; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return filepath.Join(dir, "schemas", "json"), nil
		}
	}
	return "", errors.Join(fmt.Errorf("%q is not inside the repository", startDir), startErr)
}

func read(path string) (*jsonschema.Resolved, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var s jsonschema.Schema
	if err := json.Unmarshal(data, &s); err != nil {
		return nil, err
	}
	if !strings.HasSuffix(path, ".request.json") {
		tighten(&s)
	}
	return s.Resolve(nil)
}

// tighten closes every struct, and asserts what the schema only annotates.
func tighten(s *jsonschema.Schema) {
	switch {
	case s.Items != nil:
		tighten(s.Items)
	case s.Properties != nil:
		s.AdditionalProperties = &jsonschema.Schema{Not: &jsonschema.Schema{}}
		for _, p := range s.Properties {
			tighten(p)
		}
	case s.Examples != nil:
		s.Enum = s.Examples
	case s.Format == "date-time":
		s.Pattern = `^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)$`
	}
}
