package kernel

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/sandstate/sandstate/internal/guestos/decompress"
)

// Module is an uncompressed kernel module.
type Module struct {
	Name string
	Data []byte
}

// wanted lists the drivers of a guest. It boots without the optional ones.
var wanted = []struct {
	name     string
	optional bool
}{
	{"virtio_mmio", false},
	{"virtio_blk", false},
	{"virtio_console", false},
	{"crc32c_generic", true}, // ext4 asks for it at mount time, not as a dependency
	{"ext4", false},
	{"vmw_vsock_virtio_transport", true},
	{"fuse", true},
	{"tun", true},
}

// Wanted names the drivers that [Modules] looks for.
func Wanted() string {
	var names []string
	for _, want := range wanted {
		names = append(names, want.name)
	}
	return strings.Join(names, " ")
}

// Modules returns the modules that a guest needs from dir, a folder such as
// /lib/modules/<release>, each after those it depends on. Drivers that are
// built into the kernel are left out. Dependencies come from the modules
// themselves, since a package that was only unpacked has no modules.dep.
func Modules(dir, release string) ([]Module, error) {
	r := resolver{release: release, files: map[string]string{}, present: map[string]bool{}}
	if err := r.scan(dir); err != nil {
		return nil, err
	}
	for _, want := range wanted {
		if want.optional && r.files[want.name] == "" {
			continue
		}
		if err := r.add(want.name); err != nil {
			return nil, err
		}
	}
	return r.order, nil
}

type resolver struct {
	release string
	files   map[string]string // by module name
	present map[string]bool   // built in, or added already
	order   []Module
}

var moduleFile = regexp.MustCompile(`([^/]+)\.ko(\.gz|\.xz|\.zst)?$`)

// moduleName returns the name of the module in a file, or "" for another file.
func moduleName(path string) string {
	match := moduleFile.FindStringSubmatch(path)
	if match == nil {
		return ""
	}
	return strings.ReplaceAll(match[1], "-", "_")
}

func (r *resolver) scan(dir string) error {
	builtin, err := os.ReadFile(filepath.Join(dir, "modules.builtin"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for path := range strings.FieldsSeq(string(builtin)) {
		r.present[moduleName(path)] = true
	}
	// The slash makes the walk follow dir if it is a symbolic link.
	return filepath.WalkDir(dir+"/", func(path string, _ fs.DirEntry, err error) error {
		if name := moduleName(path); name != "" {
			r.files[name] = path
		}
		return err
	})
}

func (r *resolver) add(name string) error {
	if r.present[name] {
		return nil
	}
	r.present[name] = true
	path := r.files[name]
	if path == "" {
		return fmt.Errorf("the driver %s is neither a module there nor listed in modules.builtin", name)
	}
	data, info, err := readModule(path)
	if err != nil {
		return fmt.Errorf("read %s: %w", path, err)
	}
	if builtFor, _, _ := strings.Cut(info["vermagic"], " "); r.release != "" && builtFor != r.release {
		return fmt.Errorf("the module %s is for kernel %s, not for %s", name, builtFor, r.release)
	}
	for dep := range strings.FieldsFuncSeq(info["depends"], func(c rune) bool { return c == ',' }) {
		if err := r.add(strings.ReplaceAll(dep, "-", "_")); err != nil {
			return err
		}
	}
	r.order = append(r.order, Module{name, data})
	return nil
}

// readModule returns a module uncompressed, with the fields of its .modinfo section.
func readModule(path string) ([]byte, map[string]string, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, nil, err
	}
	if data, err = decompress.Bytes(data); err != nil {
		return nil, nil, err
	}
	f, err := elf.NewFile(bytes.NewReader(data))
	if err != nil {
		return nil, nil, err
	}
	section := f.Section(".modinfo")
	if section == nil {
		return nil, nil, errors.New("not a kernel module")
	}
	fields, err := section.Data()
	info := map[string]string{}
	for field := range strings.SplitSeq(string(fields), "\x00") {
		key, value, _ := strings.Cut(field, "=")
		info[key] = value
	}
	return data, info, err
}
