package audit

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/mod/sumdb/note"

	"github.com/sandstate/sandstate/internal/durable"
	"github.com/sandstate/sandstate/schemas"
)

// The files in a signer's folder.
const (
	keyFile    = "audit.key"
	publicFile = "audit.pub"
	headsDir   = "heads"
)

type key struct {
	signer note.Signer
	public string
}

// loadKey makes a key if the folder has none. The file has both halves, so that
// copying it is enough to have two signers share it.
func loadKey(dir string) (k key, err error) {
	path := filepath.Join(dir, keyFile)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		var private string
		if private, k.public, err = note.GenerateKey(rand.Reader, schemas.Service); err == nil {
			data = []byte(private + "\n" + k.public + "\n")
			err = durable.WriteFile(path, data, 0o600)
		}
	}
	if err != nil {
		return k, err
	}
	if halves := strings.Fields(string(data)); len(halves) == 2 {
		k.public = halves[1]
		k.signer, _ = note.NewSigner(halves[0]) // nil if it is damaged
	}
	if !k.whole() {
		return k, schemas.Errorf(schemas.CodeCorrupt, "the audit key %s is damaged: put a copy back, or remove it to have a new one made", path)
	}
	return k, durable.WriteFile(filepath.Join(dir, publicFile), []byte(k.public+"\n"), 0o644)
}

func (k key) whole() bool {
	if k.signer == nil {
		return false
	}
	h, err := k.sign("", tally{}, nil)
	if err == nil {
		_, err = openHead(h.note)
	}
	return err == nil
}

// ParseKey takes a public key, or the name of a file that holds one.
func ParseKey(keyOrFile string) (string, error) {
	text := strings.TrimSpace(keyOrFile)
	if !strings.HasPrefix(text, schemas.Service+"+") && !strings.HasPrefix(text, "PRIVATE+") {
		data, err := os.ReadFile(keyOrFile)
		if err != nil {
			return "", fmt.Errorf("read the key: %w", err)
		}
		text = strings.TrimSpace(strings.TrimPrefix(string(data), "\ufeff"))
	}
	if _, err := note.NewVerifier(text); err != nil { // the text is not shown, since it may be the private half
		return "", schemas.Errorf(schemas.CodeInvalid, "that is not a public key: give the line in a projector's %s, or that file", publicFile)
	}
	return text, nil
}
