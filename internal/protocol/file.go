package protocol

import (
	"cmp"
	"encoding/base64"
	"unicode/utf8"

	"github.com/sandstate/sandstate/schemas"
)

// maxEntries is the most entries in one page of a folder.
const maxEntries = 1000

var fileVerbs = []Verb{
	verb[schemas.StatRequest, schemas.FileEntry](schemas.KindSandbox, schemas.VerbStat, false, "Describe a path."),
	verb[schemas.ReadDirRequest, schemas.FileList](schemas.KindSandbox, schemas.VerbReadDir, false, "List a folder, in pages."),
	verb[schemas.MkdirRequest, schemas.FileOperation](schemas.KindSandbox, schemas.VerbMkdir, true, "Make a folder."),
	verb[schemas.MovePathRequest, schemas.FileOperation](schemas.KindSandbox, schemas.VerbMovePath, true, "Move a file or folder."),
	verb[schemas.RemovePathRequest, schemas.FileOperation](schemas.KindSandbox, schemas.VerbRemovePath, true, "Remove a file, a link or a folder."),
	verb[schemas.ChmodRequest, schemas.FileOperation](schemas.KindSandbox, schemas.VerbChmod, true, "Set a path's permission bits."),
	verb[schemas.SymlinkRequest, schemas.FileOperation](schemas.KindSandbox, schemas.VerbSymlink, true, "Make a symbolic link."),
}

func normalizeFile(v any) error {
	switch r := v.(type) {
	case *schemas.StatRequest:
		return normalizePath("path", &r.Path, &r.PathBase64)
	case *schemas.ReadDirRequest:
		_, err := NameAfter(r.After)
		return cmp.Or(normalizePath("path", &r.Path, &r.PathBase64), err, normalizeLimit(&r.Limit, maxEntries))
	case *schemas.MkdirRequest:
		r.Mode = cmp.Or(r.Mode, 0o755)
		return cmp.Or(normalizePath("path", &r.Path, &r.PathBase64), checkPermissions(&r.Mode))
	case *schemas.MovePathRequest:
		return cmp.Or(normalizePath("path", &r.Path, &r.PathBase64), normalizePath("to", &r.To, &r.ToBase64))
	case *schemas.RemovePathRequest:
		return normalizePath("path", &r.Path, &r.PathBase64)
	case *schemas.ChmodRequest:
		return cmp.Or(normalizePath("path", &r.Path, &r.PathBase64), checkPermissions(r.Mode))
	case *schemas.SymlinkRequest:
		return cmp.Or(normalizePath("path", &r.Path, &r.PathBase64), normalizePath("target", &r.Target, &r.TargetBase64))
	}
	return nil
}

func normalizePath(field string, text *string, raw *[]byte) error {
	if *text != "" && len(*raw) > 0 {
		return invalid("give %s or %[1]s_base64, not both", field)
	}
	path := string(Join(*text, *raw))
	*text, *raw = SplitPath(path)
	return checkPath(field, path)
}

func checkPermissions(mode *uint32) error {
	switch {
	case mode == nil:
		return invalid("mode is missing")
	case *mode > 0o7777:
		return invalid("mode %d is more than permission bits: 420 is 0644 and 493 is 0755", *mode)
	}
	return nil
}

// SplitPath puts a path into the text or the base64 field of a request's pair.
func SplitPath(path string) (text string, raw []byte) {
	if utf8.ValidString(path) {
		return path, nil
	}
	return "", []byte(path)
}

// AfterName returns the cursor of the page of a folder that follows a name.
func AfterName(name string) string { return base64.RawURLEncoding.EncodeToString([]byte(name)) }

// NameAfter undoes [AfterName].
func NameAfter(cursor string) (string, error) {
	name, err := base64.RawURLEncoding.DecodeString(cursor)
	if err != nil || len(name) > maxPath {
		return "", invalid("after must be the next of the page before")
	}
	return string(name), nil
}
