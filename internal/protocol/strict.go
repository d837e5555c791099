package protocol

import (
	"bytes"
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"sync"
)

// checkStrict refuses what encoding/json has let pass in a body that it could
// decode into v: a name given twice or in another case, which would drop a
// value, and a null in a list or a map, which would become an empty string.
func checkStrict(body []byte, v any) error {
	var walk func(t reflect.Type, field string, nullable bool) error
	dec := json.NewDecoder(bytes.NewReader(body))
	dec.UseNumber()
	walk = func(t reflect.Type, field string, nullable bool) error {
		token, err := dec.Token()
		if err == nil && token == nil && !nullable {
			return invalid("field %.80q holds a null", field)
		}
		if _, nested := token.(json.Delim); !nested {
			return err
		}
		for t.Kind() == reflect.Pointer {
			t = t.Elem()
		}
		for seen := map[string]bool{}; dec.More(); {
			var name string
			if token == json.Delim('{') {
				key, err := dec.Token()
				if err != nil {
					return err
				}
				if name, _ = key.(string); seen[name] {
					return invalid("%.80q is given twice", name)
				}
				seen[name] = true
			}
			if t.Kind() != reflect.Struct {
				item := itemType(t)
				err = walk(item, field, item.Kind() == reflect.Interface)
			} else if inner, ok := fieldType(t, name); ok {
				err = walk(inner, name, true)
			} else {
				err = invalid("unknown field %.80q: this verb takes %s", name, fieldNames(v))
			}
			if err != nil {
				return err
			}
		}
		_, err = dec.Token()
		return err
	}
	return walk(reflect.TypeOf(v), "", true)
}

// fieldTypes has, for each struct, the types of its fields by their names in JSON.
var fieldTypes sync.Map

func fieldType(t reflect.Type, name string) (reflect.Type, bool) {
	known, ok := fieldTypes.Load(t)
	if !ok {
		types := map[string]reflect.Type{}
		for _, f := range slices.Backward(reflect.VisibleFields(t)) {
			tagged, _, _ := strings.Cut(f.Tag.Get("json"), ",")
			types[tagged] = f.Type
		}
		known, _ = fieldTypes.LoadOrStore(t, types)
	}
	found, ok := known.(map[string]reflect.Type)[name]
	return found, ok
}

// itemType returns what a list or a map holds. Raw JSON may hold anything.
func itemType(t reflect.Type) reflect.Type {
	if t.Kind() == reflect.Map || (t.Kind() == reflect.Slice && t.Elem().Kind() != reflect.Uint8) {
		return t.Elem()
	}
	return reflect.TypeFor[any]()
}
