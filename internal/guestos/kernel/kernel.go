// Package kernel turns a packaged Linux kernel and its modules into the files
// that a microVM boots.
package kernel

import (
	"bytes"
	"context"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"regexp"

	"github.com/sandstate/sandstate/internal/guestos/decompress"
	"github.com/sandstate/sandstate/internal/guestos/tool"
)

// Unpack returns the uncompressed kernel in a vmlinuz, ELF or Image file: an
// ELF for the architecture amd64, an Image for arm64.
func Unpack(ctx context.Context, data []byte, arch string) ([]byte, error) {
	data, err := decompress.Bytes(data)
	if err == nil {
		switch {
		case has(data, 0x202, "HdrS"):
			data, err = unpackBzImage(ctx, data)
		case has(data, 0, "MZ") && has(data, 4, "zimg"):
			data, err = unpackZboot(data)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("decompress: %w", err)
	}
	if arch == "arm64" {
		if !has(data, 0x38, "ARM\x64") {
			return nil, errors.New("not an arm64 Linux kernel: give a vmlinuz or an Image")
		}
		return data, nil
	}
	return data, checkELF(data)
}

var banner = regexp.MustCompile(`^\d[\w.+~-]*`)

// Release returns what uname -r would print for an unpacked kernel, or "".
func Release(image []byte) string {
	for found := true; found; {
		_, image, found = bytes.Cut(image, []byte("Linux version "))
		if release := banner.Find(image); release != nil {
			return string(release)
		}
	}
	return ""
}

var errTruncated = errors.New("the file is cut short")

func has(data []byte, offset int, magic string) bool {
	return len(data) > offset && bytes.HasPrefix(data[offset:], []byte(magic))
}

// payload returns the bytes that an offset and a length, stored side by side
// at field, describe. The offset counts from base.
func payload(data []byte, field int, base int64) ([]byte, error) {
	if len(data) < field+8 {
		return nil, errTruncated
	}
	start := base + int64(binary.LittleEndian.Uint32(data[field:]))
	end := start + int64(binary.LittleEndian.Uint32(data[field+4:]))
	if end > int64(len(data)) || end-start < 8 {
		return nil, errTruncated
	}
	return data[start:end], nil
}

// unpackBzImage follows the x86 boot protocol's header. Whatever the format,
// the payload's last four bytes are its uncompressed size.
func unpackBzImage(ctx context.Context, data []byte) ([]byte, error) {
	setupSectors := int64(data[0x1f1])
	packed, err := payload(data, 0x248, (setupSectors+1)*512)
	if err != nil {
		return nil, err
	}
	size := int64(binary.LittleEndian.Uint32(packed[len(packed)-4:]))
	if has(packed, 0, "\xfd7zXZ") {
		return unpackXZ(ctx, packed[:len(packed)-4])
	}
	if !has(packed, 0, "\x1f\x8b") { // there the size is part of the format
		packed = packed[:len(packed)-4]
	}
	r, err := decompress.Reader(bytes.NewReader(packed))
	if err != nil {
		return nil, err
	}
	image, err := io.ReadAll(io.LimitReader(r, size))
	if err == nil && int64(len(image)) != size {
		err = errors.New("the compression is none of gzip, xz, zstd and lz4: give the uncompressed vmlinux")
	}
	return image, err
}

// unpackZboot opens the self-extracting EFI program that newer arm64 kernels come as.
func unpackZboot(data []byte) ([]byte, error) {
	packed, err := payload(data, 8, 0)
	if err != nil {
		return nil, err
	}
	return decompress.Bytes(packed)
}

// checkELF refuses a kernel without the PVH entry point, the only way in which
// QEMU boots an ELF.
func checkELF(data []byte) error {
	f, err := elf.NewFile(bytes.NewReader(data))
	if err != nil || f.Machine != elf.EM_X86_64 {
		return errors.New("not an x86-64 Linux kernel: give a vmlinuz or a vmlinux")
	}
	const pvhNote = "\x12\x00\x00\x00Xen\x00" // the note's type and name
	for _, prog := range f.Progs {
		if prog.Type != elf.PT_NOTE {
			continue
		}
		if notes, err := io.ReadAll(prog.Open()); err == nil && bytes.Contains(notes, []byte(pvhNote)) {
			return nil
		}
	}
	return errors.New("no PVH entry point: give a Linux kernel built with CONFIG_PVH=y")
}

// unpackXZ runs xz, because x86 kernels use a branch filter that the library lacks.
func unpackXZ(ctx context.Context, packed []byte) ([]byte, error) {
	var image bytes.Buffer
	cmd := tool.Command(ctx, "", "xz", "--decompress", "--stdout")
	cmd.Stdin, cmd.Stdout = bytes.NewReader(packed), &image
	_, _, err := tool.Run(ctx, cmd)
	return image.Bytes(), err
}
