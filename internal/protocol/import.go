package protocol

import (
	"cmp"
	"path"
	"regexp"
	"strings"
	"unicode"

	"github.com/sandstate/sandstate/schemas"
)

// MaxImport bounds the tar of an import, as it is sent.
const MaxImport = 36 << 30

const maxReference = 512

var importVerbs = []Verb{
	verb[schemas.ImportRequest, schemas.Image](schemas.KindImage, schemas.VerbImport, true,
		"Make an image of a root tar. While the host lacks part of the tar, the reply is `interrupted`, with the offset to upload from."),
	verb[schemas.UploadRequest, schemas.UploadReply](schemas.KindImage, schemas.VerbUpload, false, "Send a piece of the tar that an import waits for."),
}

var (
	hexSHA256   = regexp.MustCompile(`^[0-9a-f]{64}$`)
	imageDigest = regexp.MustCompile(`^([a-z0-9]{1,16}:[0-9a-f]{32,128})?$`)
	archAliases = map[string]string{"x86_64": "amd64", "x86-64": "amd64", "aarch64": "arm64"}
)

// ParseArch takes the usual spellings of an architecture, such as x86_64 and
// linux/arm64/v8, to the one that hosts use.
func ParseArch(text string) string {
	arch, _, _ := strings.Cut(strings.TrimPrefix(strings.ToLower(strings.TrimSpace(text)), "linux/"), "/")
	return cmp.Or(archAliases[arch], arch)
}

func normalizeImport(v any) error {
	switch r := v.(type) {
	case *schemas.UploadRequest:
		return cmp.Or(normalizeSHA256(&r.SHA256), checkOffset(r.Offset), tooLarge("bytes of data in one piece", len(r.DataBase64), schemas.MaxPiece))
	case *schemas.ImportRequest:
		switch {
		case r.Size <= 0:
			return invalid("size must give the bytes in the tar, which cannot be empty")
		case r.Size > MaxImport:
			return schemas.Errorf(schemas.CodeTooLarge, "the tar is %v and the limit is %v", schemas.Size(r.Size), schemas.Size(MaxImport))
		case len(r.Source.Reference) > maxReference || strings.ContainsFunc(r.Source.Reference, unicode.IsControl):
			return invalid("the source's reference must be one line of at most %d bytes", maxReference)
		case !imageDigest.MatchString(r.Source.Digest):
			return invalid("the source's digest must be like sha256:HEX")
		}
		if r.Arch = ParseArch(r.Arch); r.Cwd != "" {
			r.Cwd = path.Join("/", r.Cwd)
		}
		return cmp.Or(normalizeSHA256(&r.SHA256), checkOptional("architecture", r.Arch), checkPath("cwd", cmp.Or(r.Cwd, "/")), checkEnv(r.Env, 0))
	}
	return nil
}

func normalizeSHA256(text *string) error {
	if *text = strings.TrimPrefix(strings.ToLower(strings.TrimSpace(*text)), "sha256:"); !hexSHA256.MatchString(*text) {
		return invalid("sha256 must be the tar's SHA-256, as 64 hex digits")
	}
	return nil
}
