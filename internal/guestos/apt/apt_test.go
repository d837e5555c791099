package apt

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/schemas"
)

func TestBothSourceFormatsAgree(t *testing.T) {
	list := parseList(`# deb http://example.org/off trixie main
deb-src http://example.org/a trixie main
deb [arch=amd64 signed-by=/k1,/k2] http://me:secret@example.org/a trixie main contrib # note
deb [ arch=amd64 signed-by=/k1,/k2 ] http://me:secret@example.org/a trixie-updates main contrib
`)
	deb822 := parseSources(`Types: deb deb-src
# a comment
URIs: http://me:secret@example.org/a
Suites: trixie
 trixie-updates
Components: main contrib
Architectures: amd64
Signed-By: /k1 /k2

Types: deb
URIs: http://example.org/off
Suites: trixie
Components: main
Enabled: no
`)
	require.Len(t, list, 2)
	require.Equal(t, fmt.Sprint(list), fmt.Sprint(deb822))
	require.Contains(t, list[0].String(), "signed-by: /k1 /k2\n")
	require.Equal(t, "deb http://example.org/a trixie-updates main contrib\n", list[1].public())
	require.True(t, list[1].mayServe("trixie", "amd64"))
	require.False(t, list[1].mayServe("trixie", "arm64"))
	require.False(t, list[1].mayServe("noble", "amd64"))
}

func TestMirrorListGivesItsFirstAddress(t *testing.T) {
	list := filepath.Join(t.TempDir(), "mirrors")
	write(t, list, "# mirrors\nhttps://example.org/a\tpriority:1\nhttps://example.org/b\n")
	require.Equal(t, "deb https://example.org/a sid main\n", source{uri: "mirror+file:" + list, suite: "sid", components: "main"}.public())
	require.Empty(t, source{uri: "file:/srv/mirror"}.public())
}

func write(t *testing.T, path, text string) {
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(t, os.WriteFile(path, []byte(text), 0o644))
}

// serve runs a repository that asks for a password. Each of its packages, given
// with their dependencies, holds a file of its own name with the origin in it.
func serve(t *testing.T, origin, version string, packages map[string]string) string {
	root, index := t.TempDir(), ""
	for name, depends := range packages {
		tree, deb := t.TempDir(), filepath.Join(root, name+".deb")
		control := fmt.Sprintf("Package: %s\nVersion: %s\nArchitecture: all\nDepends: %s\n", name, version, depends)
		write(t, tree+"/DEBIAN/control", control)
		write(t, tree+"/"+name, origin)
		out, err := exec.Command("dpkg-deb", "--nocheck", "--build", tree, deb).CombinedOutput()
		require.NoError(t, err, "%s", out)
		data, err := os.ReadFile(deb)
		require.NoError(t, err)
		index += fmt.Sprintf("%sFilename: %s.deb\nSize: %d\nSHA256: %x\n\n", control, name, len(data), sha256.Sum256(data))
	}
	path := "main/binary-" + runtime.GOARCH + "/Packages"
	write(t, root+"/dists/stable/"+path, index)
	write(t, root+"/dists/stable/Release", fmt.Sprintf(
		"Origin: %s\nSuite: stable\nCodename: test\nDate: Sat, 01 Jan 2000 00:00:00 UTC\nSHA256:\n %x %d %s\n",
		origin, sha256.Sum256([]byte(index)), len(index), path))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != "secret" {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		http.FileServer(http.Dir(root)).ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	return server.URL
}

// open reads the archive of a machine that has the given repositories as its sources.
func open(t *testing.T, urls ...string) (*Archive, error) {
	etc := t.TempDir()
	for i, url := range urls {
		write(t, fmt.Sprintf("%s/sources.list.d/%d.list", etc, i), "deb [trusted=yes] "+url+" stable main\n")
		write(t, fmt.Sprintf("%s/auth.conf.d/%d.conf", etc, i), "machine "+url+" login me password secret\n")
	}
	write(t, etc+"/config", `Dir::Etc "`+etc+`"; Acquire::Retries "0"; Acquire::http::Proxy "DIRECT";`+"\n")
	t.Setenv("APT_CONFIG", etc+"/config")
	return Open(t.Context(), filepath.Join(t.TempDir(), "a b"))
}

func brokenRepository(t *testing.T) string {
	server := httptest.NewServer(http.NotFoundHandler())
	t.Cleanup(server.Close)
	return server.URL
}

func TestOnlyTheDistributionIsUsed(t *testing.T) {
	a, err := open(t,
		brokenRepository(t),
		serve(t, "Vendor", "2", map[string]string{"image": "libc"}),
		serve(t, "Ubuntu", "1", map[string]string{"image": "kmod, part (= 1) | other", "part": "image"}))
	require.NoError(t, err)
	require.Equal(t, "Ubuntu", a.Origin)
	require.Len(t, a.sources, 1)

	dest := t.TempDir()
	require.NoError(t, a.Unpack(t.Context(), dest, "image", func(name string) bool { return name != "kmod" }))
	for _, name := range []string{"image", "part"} {
		data, err := os.ReadFile(filepath.Join(dest, name))
		require.NoError(t, err)
		require.Equal(t, "Ubuntu", string(data))
	}
	require.Equal(t, schemas.CodeNotFound, schemas.CodeOf(a.Unpack(t.Context(), dest, "absent", nil)))
}

func TestUnreadableArchiveIsExplained(t *testing.T) {
	url := brokenRepository(t)
	_, err := open(t, url)
	require.Equal(t, schemas.CodeUnavailable, schemas.CodeOf(err))
	require.ErrorContains(t, err, strings.TrimPrefix(url, "http://"))
}
