package promisetest

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/protocol"
)

var repository = os.DirFS("../..")

// sources lists the Go files that ship. Reading their folders also keeps `go test` from
// reusing a result after one has changed.
func sources(t *testing.T) (files []string) {
	require.NoError(t, fs.WalkDir(repository, ".", func(path string, d fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case d.IsDir() && notShipped.MatchString(d.Name()):
			return fs.SkipDir
		case filepath.Ext(path) == ".go" && !strings.HasSuffix(path, "_test.go"):
			files = append(files, path)
		}
		return nil
	}))
	return files
}

var notShipped = regexp.MustCompile(`^([._].+|.*test|testdata|examples|failpoint|sdk)$`)

func TestVerbPromises(t *testing.T) {
	var offered []string
	for _, v := range protocol.Verbs {
		offered = append(offered, fmt.Sprintf("%s %s takes %v, gives %v", v.Kind, v.Name, v.Request, v.Reply))
		if v.Keyed {
			offered = append(offered, fmt.Sprintf("%s %s honours a key", v.Kind, v.Name))
		}
	}
	Check(t, "../../api/verbs.txt", offered)
}

func TestEnvironmentPromises(t *testing.T) {
	read := regexp.MustCompile(`os\.(?:Getenv|LookupEnv)\("((?:SANDSTATE|NATS|XDG)_\w+)"\)`)
	var offered []string
	for _, file := range sources(t) {
		source, err := fs.ReadFile(repository, file)
		require.NoError(t, err)
		for _, match := range read.FindAllSubmatch(source, -1) {
			offered = append(offered, string(match[1]))
		}
	}
	Check(t, "../../api/environment.txt", offered)
}
