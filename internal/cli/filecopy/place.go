package filecopy

import (
	"cmp"
	"path"
	"strings"

	"github.com/sandstate/sandstate/schemas"
)

// Place is one side of a copy.
type Place struct {
	// Name is a sandbox's or a drive's. It is empty for this machine, where the Path "-"
	// is stdin or stdout.
	Name, Path string
	// Drive says that it was written as drive:NAME:PATH.
	Drive bool
	// files is what a copy has opened it as.
	files Files
	// device marks a local device or pipe that the user named, such as /dev/null.
	device bool
	// implied marks a path whose last part the user did not name.
	implied bool
}

// Parse reads cp's arguments. A colon makes NAME:PATH unless a slash comes before it.
func Parse(source, destination string) (src, dst Place, err error) {
	if src, err = parsePlace(source); err != nil {
		return src, dst, err
	}
	if dst, err = parsePlace(destination); err == nil && src.Name == "" && dst.Name == "" {
		err = schemas.Errorf(schemas.CodeInvalid, "neither %.200q nor %.200q is in a sandbox or on a drive: write one as NAME:PATH", source, destination)
	}
	return src, dst, err
}

func parsePlace(text string) (Place, error) {
	name, rest, ok := strings.Cut(text, ":")
	switch {
	case text == "":
		return Place{}, schemas.Errorf(schemas.CodeInvalid, "a path cannot be empty")
	case !ok || strings.Contains(name, "/"):
		return Place{Path: text}, nil
	}
	if drive, path, ok := strings.Cut(rest, ":"); ok && name == schemas.KindDrive && schemas.CheckName(name, drive) == nil {
		return Place{Name: drive, Path: cmp.Or(path, "."), Drive: true}, nil
	}
	if err := schemas.CheckName(schemas.KindSandbox, name); err != nil {
		return Place{}, schemas.Errorf(schemas.CodeInvalid, "%v; start a local path that has a colon with ./", err)
	}
	if rest == "~" || strings.HasPrefix(rest, "~/") { // no shell expands this tilde
		rest = "/root" + rest[1:]
	}
	return Place{Name: name, Path: cmp.Or(rest, ".")}, nil
}

// ParseRemote reads a NAME:PATH.
func ParseRemote(text string) (Place, error) {
	p, err := parsePlace(text)
	if err == nil && p.Name == "" {
		err = schemas.Errorf(schemas.CodeInvalid, "%.200q is not in a sandbox: write it as NAME:PATH", text)
	}
	return p, err
}

// Beside reads a second path in p's sandbox, which may leave the NAME: out.
func (p Place) Beside(text string) (string, error) {
	other, err := parsePlace(text)
	if err == nil && other.Name != "" && (other.Name != p.Name || (other.Drive && !p.Drive)) {
		err = schemas.Errorf(schemas.CodeInvalid, "%.200q is not in sandbox %q: `cp` copies between sandboxes", text, p.Name)
	}
	return other.Path, err
}

func (p Place) String() string {
	if p.Name == "" {
		return p.Path
	}
	return p.Name + ":" + p.Path
}

func (p Place) standard() bool { return p == Place{Path: "-"} }

// base is the name that the source takes inside a folder. It is empty where
// the path gives none, and then the source's contents go there.
func (p Place) base() string {
	switch base := path.Base(p.Path); base {
	case ".", "..", "/":
		return ""
	default:
		return base
	}
}

// inside does not clean the path, since a/link/.. need not be a.
func (p Place) inside(name string) Place {
	if name != "" {
		p.Path, p.implied = strings.TrimSuffix(p.Path, "/")+"/"+name, true
	}
	return p
}
