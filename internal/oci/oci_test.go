package oci

import (
	"bytes"
	"encoding/json"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/require"
	"github.com/ulikunitz/xz"

	"github.com/sandstate/sandstate/internal/oci/ocitest"
	"github.com/sandstate/sandstate/schemas"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// sample has two layers, and says mark in /mark.
func sample(t *testing.T, platform, mark string) v1.Image {
	return ocitest.Image(t, platform, v1.Config{Env: []string{"A=old", "A=1=2", "EMPTY=", "BARE"}, WorkingDir: "/app"},
		ocitest.Tar(t, ocitest.File("gone", "x"), ocitest.File("mark", "lower")),
		ocitest.Tar(t, ocitest.File(".wh.gone", ""), ocitest.File("mark", mark)))
}

// multiArch lists an attestation and a wrong architecture before the right one.
func multiArch(t *testing.T) v1.ImageIndex {
	var adds []mutate.IndexAddendum
	for _, platform := range []string{"unknown/unknown", "windows/amd64", "linux/arm64", "linux/amd64/v3", "linux/amd64"} {
		adds = append(adds, mutate.IndexAddendum{Add: sample(t, platform, platform), Descriptor: v1.Descriptor{Platform: must(v1.ParsePlatform(platform))}})
	}
	return mutate.AppendManifests(empty.Index, adds...)
}

// read also checks that nothing is left in the temporary folder.
func read(t *testing.T, source string, opts Options) (Image, error) {
	if opts.Dir = t.TempDir(); opts.Archs == nil {
		opts.Archs = []string{"amd64"}
	}
	image, err := Read(t.Context(), source, opts)
	if err == nil {
		t.Cleanup(image.Tree.Close)
	}
	require.Empty(t, must(os.ReadDir(opts.Dir)))
	return image, err
}

func requireMark(t *testing.T, mark, source string, opts Options) Image {
	t.Helper()
	image, err := read(t, source, opts)
	require.NoError(t, err)
	require.Equal(t, mark, string(must(io.ReadAll(image.Tree.Open(image.Tree.Find("mark"))))))
	require.False(t, image.Tree.Has("gone") || image.Tree.Has(".wh.gone"))
	return image
}

func requireRefused(t *testing.T, code schemas.Code, text, source string, opts Options) {
	t.Helper()
	_, err := read(t, source, opts)
	require.ErrorContains(t, err, text)
	require.Equal(t, code, schemas.CodeOf(err), "%v", err)
}

func save(t *testing.T, data []byte) string {
	path := filepath.Join(t.TempDir(), "source")
	require.NoError(t, os.WriteFile(path, data, 0o600))
	return path
}

func dockerSave(t *testing.T, images map[string]v1.Image) []byte {
	refs := map[name.Reference]v1.Image{}
	for tag, image := range images {
		refs[must(name.NewTag(tag))] = image
	}
	var out bytes.Buffer
	require.NoError(t, tarball.MultiRefWrite(refs, &out))
	return out.Bytes()
}

func newLayout(t *testing.T) layout.Path { return must(layout.Write(t.TempDir(), empty.Index)) }

func tagged(tag string) layout.Option {
	return layout.WithAnnotations(map[string]string{"org.opencontainers.image.ref.name": tag, "io.containerd.image.name": "docker.io/library/app:" + tag})
}

func tarOf(t *testing.T, dir layout.Path, more ...ocitest.Entry) []byte {
	files := os.DirFS(string(dir))
	require.NoError(t, fs.WalkDir(files, ".", func(name string, d fs.DirEntry, err error) error {
		if err == nil && !d.IsDir() {
			more = append(more, ocitest.File("./"+name, string(must(fs.ReadFile(files, name)))))
		}
		return err
	}))
	return ocitest.Tar(t, more...)
}

func compressions(t *testing.T, data []byte) map[string][]byte {
	all := map[string][]byte{"plain": data}
	for kind, writer := range map[string]func(io.Writer) io.WriteCloser{
		"gzip": func(w io.Writer) io.WriteCloser { return gzip.NewWriter(w) },
		"xz":   func(w io.Writer) io.WriteCloser { return must(xz.NewWriter(w)) },
		"zstd": func(w io.Writer) io.WriteCloser { return must(zstd.NewWriter(w)) },
	} {
		var out bytes.Buffer
		w := writer(&out)
		must(w.Write(data))
		require.NoError(t, w.Close())
		all[kind] = out.Bytes()
	}
	return all
}

func TestEveryFormOfAnImage(t *testing.T) {
	image, dir := sample(t, "linux/amd64", "right"), newLayout(t)
	require.NoError(t, dir.AppendImage(image, tagged("v1")))

	// Before version 25, Docker saved plain layers, and linked those that repeat.
	id := must(image.ConfigName()).Hex
	old := []ocitest.Entry{ocitest.File(id+".json", string(must(image.RawConfigFile()))), ocitest.Symlink("1/layer.tar", "../other/layer.tar")}
	for i, folder := range []string{"0", "other"} {
		old = append(old, ocitest.File(folder+"/layer.tar", string(must(io.ReadAll(must(must(image.Layers())[i].Uncompressed()))))))
	}
	index := func(config string, layers ...string) ocitest.Entry {
		return ocitest.File(savedIndex, string(must(json.Marshal([]savedImage{{config, []string{"app:v1"}, layers}}))))
	}
	old = append(old, index(id+".json", "0/layer.tar", "1/layer.tar"))
	layers := must(image.Manifest()).Layers
	modern := index("blobs/sha256/"+id, "blobs/sha256/"+layers[0].Digest.Hex, "blobs/sha256/"+layers[1].Digest.Hex)

	sources := map[string]string{"layout": string(dir), "with skopeo's prefix": "oci:" + string(dir)}
	for form, data := range map[string][]byte{
		"layout's tar": tarOf(t, dir), "old save": ocitest.Tar(t, old...), "new save": tarOf(t, dir, modern),
		"crane's save": dockerSave(t, map[string]v1.Image{"app:v1": image}),
	} {
		for kind, data := range compressions(t, data) {
			sources[form+", "+kind] = save(t, data)
		}
	}
	for form, source := range sources {
		t.Run(form, func(t *testing.T) {
			got := requireMark(t, "right", source, Options{})
			require.Equal(t, map[string]string{"A": "1=2", "EMPTY": ""}, got.Env)
			require.Equal(t, "amd64 /app", got.Arch+" "+got.Cwd)
			require.Regexp(t, `^(docker.io/library/)?app:v1$`, got.Source.Reference)
			require.Contains(t, []string{must(image.Digest()).String(), "sha256:" + id}, got.Source.Digest)
		})
	}
	requireMark(t, "right", "-", Options{Stdin: bytes.NewReader(tarOf(t, dir))})
}

func TestRootTarball(t *testing.T) {
	root := func(prefix, arch string) []byte {
		return ocitest.Tar(t, ocitest.File(prefix+"a-tool", ocitest.Program("arm64")), ocitest.File(prefix+"usr/bin/dash", ocitest.Program(arch)),
			ocitest.Symlink(prefix+"usr/bin/sh", "/bin/dash"), ocitest.Symlink(prefix+"bin", "usr/bin"), ocitest.Dir(prefix+"etc"),
			ocitest.File(prefix+"mark", "root"), ocitest.File(prefix+savedIndex, `{"name":"a web app's"}`))
	}
	for kind, data := range compressions(t, root("./", "amd64")) {
		digest, _, err := v1.SHA256(bytes.NewReader(data))
		require.NoError(t, err)
		require.Equal(t, schemas.ImageSource{Digest: digest.String()}, requireMark(t, "root", save(t, data), Options{}).Source, kind)
		requireRefused(t, schemas.CodeInvalid, "cut short", save(t, data[:len(data)*2/3]), Options{})
	}
	requireRefused(t, schemas.CodeIncompatible, "it is for linux/arm64, and linux/amd64 is needed", save(t, root("", "arm64")), Options{})
	requireRefused(t, schemas.CodeInvalid, `inside the folder "rootfs"`, save(t, root("rootfs/", "amd64")), Options{})
	requireRefused(t, schemas.CodeInvalid, "no Linux program", save(t, ocitest.Tar(t, ocitest.File("notes", "text"))), Options{})
	requireRefused(t, schemas.CodeInvalid, "not a tar archive", save(t, []byte(strings.Repeat("prose ", 200))), Options{})
	requireRefused(t, schemas.CodeInvalid, "not a tar archive", save(t, []byte("short")), Options{})
	requireRefused(t, schemas.CodeInvalid, "not an OCI layout", t.TempDir(), Options{})
	requireMark(t, "bare", save(t, ocitest.Tar(t, ocitest.File("app", ocitest.Program("amd64")), ocitest.File("mark", "bare"))), Options{})
}

func TestChoosingAmongImages(t *testing.T) {
	one, two := sample(t, "linux/amd64", "one"), sample(t, "linux/amd64", "two")
	dir := newLayout(t)
	require.NoError(t, dir.AppendImage(one, tagged("v1")))
	require.NoError(t, dir.AppendImage(two, tagged("latest")))
	saved := save(t, dockerSave(t, map[string]v1.Image{"app:v1": one, "app:latest": two}))
	for source, digest := range map[string]v1.Hash{string(dir): must(two.Digest()), saved: must(two.ConfigName())} {
		requireRefused(t, schemas.CodeInvalid, "give --ref with one of", source, Options{})
		requireRefused(t, schemas.CodeNotFound, "app:v1", source, Options{Ref: "v3"})
		for ref, mark := range map[string]string{"v1": "one", "app:v1": "one", "docker.io/library/app:v1": "one", "app": "two", digest.Hex[:12]: "two", digest.String(): "two"} {
			requireMark(t, mark, source, Options{Ref: ref})
		}
	}
	requireMark(t, "one", save(t, dockerSave(t, map[string]v1.Image{"app:v1": one, "app:alias": one})), Options{})

	nested, flat := newLayout(t), must(layout.Write(t.TempDir(), multiArch(t)))
	require.NoError(t, nested.AppendIndex(multiArch(t), tagged("v1")))
	for _, source := range []string{string(nested), string(flat)} {
		requireMark(t, "linux/amd64", source, Options{})
		requireMark(t, "linux/arm64", source, Options{Archs: []string{"riscv64", "arm64", "amd64"}})
		requireRefused(t, schemas.CodeIncompatible, "for linux/amd64, linux/arm64, windows/amd64, and", source, Options{Archs: []string{"riscv64"}})
	}
	for _, platform := range []string{"linux/arm64", "windows/amd64"} {
		requireRefused(t, schemas.CodeIncompatible, platform, save(t, dockerSave(t, map[string]v1.Image{"app": sample(t, platform, "")})), Options{})
	}
}

func TestDamageToAnyBlobIsNoticed(t *testing.T) {
	dir := newLayout(t)
	require.NoError(t, dir.AppendImage(sample(t, "linux/amd64", "right")))
	blobs := must(filepath.Glob(filepath.Join(string(dir), "blobs", "sha256", "*")))
	require.Len(t, blobs, 4)
	for _, path := range blobs {
		whole := must(os.ReadFile(path))
		flipped := bytes.Clone(whole)
		flipped[5] ^= 1 // in a gzip's header, where its own checksum does not reach
		for _, data := range [][]byte{flipped, whole[:len(whole)-9], append(bytes.Clone(whole), ' '), nil} {
			require.NoError(t, os.WriteFile(path, data, 0o600))
			requireRefused(t, schemas.CodeInvalid, "read ", string(dir), Options{})
		}
		require.NoError(t, os.Remove(path))
		requireRefused(t, schemas.CodeInvalid, "it lacks", string(dir), Options{})
		require.NoError(t, os.WriteFile(path, whole, 0o600))
	}
	requireMark(t, "right", string(dir), Options{})
}

func TestSavedLayersAreCheckedAndStayInside(t *testing.T) {
	layer := ocitest.Tar(t, ocitest.File("mark", "right"))
	config := string(must(ocitest.Image(t, "linux/amd64", v1.Config{}, layer).RawConfigFile()))
	entries := func(name, content string) []ocitest.Entry {
		index := must(json.Marshal([]savedImage{{Config: "config", Layers: []string{name}}}))
		return []ocitest.Entry{ocitest.File(savedIndex, string(index)), ocitest.File("config", config), ocitest.File("layer.tar", content)}
	}
	requireMark(t, "right", save(t, ocitest.Tar(t, entries("layer.tar", string(layer))...)), Options{})
	altered := strings.Replace(string(layer), "right", "wrong", 1)
	requireRefused(t, schemas.CodeInvalid, "does not match its digest", save(t, ocitest.Tar(t, entries("layer.tar", altered)...)), Options{})

	outside := save(t, layer)
	requireRefused(t, schemas.CodeInvalid, "it lacks", save(t, ocitest.Tar(t, entries(outside, "")...)), Options{})
	dir := t.TempDir()
	for _, e := range entries(must(filepath.Rel(dir, outside)), "") {
		require.NoError(t, os.WriteFile(filepath.Join(dir, e.Name), []byte(e.Content), 0o600))
	}
	_, err := read(t, dir, Options{})
	require.ErrorContains(t, err, "escapes")
}

// This asks only the decision, so that a mistake in it reaches no registry.
func TestPathsAreNotTakenForNames(t *testing.T) {
	t.Chdir(t.TempDir())
	require.NoError(t, os.Mkdir("out", 0o700))
	for _, source := range []string{"./x.tar", "../x", "/x", "~/x", "x.tar", "X.TAR.GZ", "x.tgz", "a/x.tar.zst", "x/", `C:\x`, "out/image", "oci:x", "docker-archive:x"} {
		_, _, err := locate(source)
		require.ErrorContains(t, err, "there is no file or folder", source)
	}
	for source, want := range map[string]string{
		"python": "python", "python:3.13": "python:3.13", "example.test/a/b:1": "example.test/a/b:1", "out/app:1": "out/app:1", "docker://out": "out",
	} {
		local, name, err := locate(source)
		require.NoError(t, err)
		require.False(t, local)
		require.Equal(t, want, name)
	}
	local, _, err := locate("out")
	require.NoError(t, err)
	require.True(t, local)
	_, _, err = locate("https://me:secret@example.test/x.tar")
	require.ErrorContains(t, err, "cannot be a URL")
	_, err = parseReference("me:secret@example.test/app", false)
	require.ErrorContains(t, err, "docker login")
	require.NotContains(t, err.Error(), "secret")
}
