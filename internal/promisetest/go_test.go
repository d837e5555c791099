package promisetest

import (
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const module = "github.com/sandstate/sandstate/"

// TestGoPromises covers the wire too: it lists JSON names and the values of constants.
func TestGoPromises(t *testing.T) {
	var offered []string
	for _, pkg := range publicPackages(t) {
		for _, name := range pkg.Scope().Names() {
			if token.IsExported(name) {
				offered = append(offered, describe(pkg.Scope().Lookup(name))...)
			}
		}
	}
	for _, line := range offered {
		assert.NotContains(t, line, "internal/", "no user can name this type")
	}
	Check(t, "../../api/go.txt", offered)
}

// publicPackages loads, as the compiler sees them, those that another module can import.
func publicPackages(t *testing.T) (loaded []*types.Package) {
	folders := map[string]bool{}
	for _, file := range sources(t) {
		folder := file[:max(0, strings.LastIndex(file, "/"))]
		if parts := strings.Split(folder, "/"); !slices.Contains(parts, "internal") && parts[0] != "cmd" {
			folders[module+folder] = true
		}
	}
	list := exec.Command("go", "list", "-export", "-f", "{{.ImportPath}} {{.Export}}")
	for path := range folders {
		list.Args = append(list.Args, path)
	}
	list.Stderr = os.Stderr
	out, err := list.Output()
	require.NoError(t, err)
	for line := range strings.Lines(string(out)) {
		path, file, _ := strings.Cut(strings.TrimSpace(line), " ")
		pkg, err := importer.ForCompiler(token.NewFileSet(), "gc", func(string) (io.ReadCloser, error) { return os.Open(file) }).Import(path)
		require.NoError(t, err)
		loaded = append(loaded, pkg)
	}
	return loaded
}

// describe gives a line for an object, and for each field and method of a type.
func describe(o types.Object) []string {
	name := o.Pkg().Name() + "." + o.Name()
	switch o := o.(type) {
	case *types.Const:
		return []string{fmt.Sprintf("%s const %s = %s", name, spell(o.Type()), o.Val().ExactString())}
	case *types.Var:
		return []string{name + " var " + spell(o.Type())}
	case *types.Func:
		return []string{name + " " + spell(o.Type())}
	}
	lines := append([]string{name + " type" + shape(o.Type())}, fields(name, o.Type())...)
	onValue := types.NewMethodSet(o.Type())
	all := types.NewMethodSet(types.NewPointer(o.Type()))
	if types.IsInterface(o.Type()) {
		all = onValue
	}
	for m := range all.Methods() {
		if m := m.Obj(); m.Exported() {
			kind := " method "
			if onValue.Lookup(m.Pkg(), m.Name()) == nil {
				kind = " pointer method "
			}
			lines = append(lines, name+"."+m.Name()+kind+spell(m.Type()))
		}
	}
	return lines
}

var unexported = regexp.MustCompile(`\w\.[a-z]\w*`)

// shape is what a program may rely on in a type's definition, apart from its fields and methods.
func shape(t types.Type) (s string) {
	if named, ok := t.(*types.Named); ok {
		s = typeParams(named.TypeParams())
	}
	switch u := t.Underlying().(type) {
	case *types.Struct:
		return s + " struct"
	case *types.Interface:
		for m := range u.Methods() {
			if !m.Exported() {
				return s + " sealed interface"
			}
		}
		// Programs implement this one, so a new method would break them.
		return fmt.Sprintf("%s interface of %d methods", s, u.NumMethods())
	}
	if u := spell(t.Underlying()); !unexported.MatchString(u) {
		return s + " " + u
	}
	return s + " opaque"
}

func fields(name string, t types.Type) (lines []string) {
	s, ok := t.Underlying().(*types.Struct)
	for i := 0; ok && i < s.NumFields(); i++ {
		f := s.Field(i)
		if !f.Exported() {
			if f.Embedded() {
				lines = append(lines, fields(name, f.Type())...)
			}
			continue
		}
		kind := " field "
		if f.Embedded() {
			kind = " embedded "
		}
		line := name + "." + f.Name() + kind + spell(f.Type())
		if tag := reflect.StructTag(s.Tag(i)).Get("json"); tag != "" {
			line += " json:" + tag
		}
		lines = append(lines, line)
	}
	return lines
}

// spell writes a type without the names of its parameters, which no caller depends on.
func spell(t types.Type) string {
	f, ok := t.(*types.Signature)
	if !ok {
		return types.TypeString(t, func(p *types.Package) string { return strings.TrimPrefix(p.Path(), module) })
	}
	params, results := spellEach(f.Params()), spellEach(f.Results())
	if last := len(params) - 1; f.Variadic() {
		params[last] = "..." + strings.TrimPrefix(params[last], "[]")
	}
	s := "func" + typeParams(f.TypeParams()) + "(" + strings.Join(params, ", ") + ")"
	if len(results) > 0 {
		s += " (" + strings.Join(results, ", ") + ")"
	}
	return s
}

func spellEach(tuple *types.Tuple) (each []string) {
	for v := range tuple.Variables() {
		each = append(each, spell(v.Type()))
	}
	return each
}

func typeParams(list *types.TypeParamList) string {
	if list.Len() == 0 {
		return ""
	}
	var each []string
	for p := range list.TypeParams() {
		each = append(each, p.Obj().Name()+" "+spell(p.Constraint()))
	}
	return "[" + strings.Join(each, ", ") + "]"
}
