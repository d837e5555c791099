package rootfs

import (
	"archive/tar"
	"debug/elf"
	"encoding/binary"
	"slices"
	"strings"

	"github.com/sandstate/sandstate/schemas"
)

// archs names machines as Go and container images do.
var archs = map[elf.Machine]string{elf.EM_X86_64: "amd64", elf.EM_AARCH64: "arm64"}

// Arch checks that the tree looks like a root filesystem, and returns the
// architecture of its shell or, without one, of its first program.
func (t *Tree) Arch() (string, error) {
	if !slices.ContainsFunc([]string{"bin", "sbin", "usr"}, t.Has) {
		for name := range t.root.Children() {
			if t.Has(name+"/etc") && (t.Has(name+"/bin") || t.Has(name+"/usr")) {
				return "", schemas.Errorf(schemas.CodeInvalid,
					"the archive has its root inside the folder %.80q: pack that folder's contents, as in tar -C ROOT -cf FILE .", name)
			}
		}
	}
	for _, name := range []string{"bin/sh", "bin/busybox", "bin/bash", "usr/bin/env"} {
		if arch := t.archOf(t.Find(name)); arch != "" {
			return arch, nil
		}
	}
	for _, f := range t.All() {
		if arch := t.archOf(f); arch != "" {
			return arch, nil
		}
	}
	return "", schemas.Errorf(schemas.CodeInvalid, "the archive is not a root filesystem: it holds no Linux program")
}

func (t *Tree) archOf(f *File) string {
	const machineAt = 18
	var head [machineAt + 2]byte
	if f == nil || f.Type != tar.TypeReg || f.Mode&0o111 == 0 {
		return ""
	}
	if _, err := t.Open(f).ReadAt(head[:], 0); err != nil || !strings.HasPrefix(string(head[:]), elf.ELFMAG) {
		return ""
	}
	machine := elf.Machine(binary.LittleEndian.Uint16(head[machineAt:]))
	if elf.Data(head[elf.EI_DATA]) == elf.ELFDATA2MSB {
		machine = elf.Machine(binary.BigEndian.Uint16(head[machineAt:]))
	}
	if arch, ok := archs[machine]; ok {
		return arch
	}
	return strings.ToLower(strings.TrimPrefix(machine.String(), "EM_"))
}
