package kernel

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cavaliergopher/cpio"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"github.com/stretchr/testify/require"
)

var le = binary.LittleEndian

// compress packs data the way the kernel's build does.
func compress(t *testing.T, format string, data []byte) []byte {
	var out bytes.Buffer
	var w io.WriteCloser
	switch format {
	case "":
		return data
	case ".xz", "x86 xz":
		cmd := exec.Command("xz", "--check=crc32", "--lzma2=dict=1MiB")
		if format == "x86 xz" {
			cmd.Args = append([]string{"xz", "--x86"}, cmd.Args[1:]...)
		}
		cmd.Stdin, cmd.Stdout = bytes.NewReader(data), &out
		require.NoError(t, cmd.Run())
		return out.Bytes()
	case ".gz":
		w = gzip.NewWriter(&out)
	case ".zst":
		w, _ = zstd.NewWriter(&out)
	case "lz4":
		legacy := lz4.NewWriter(&out)
		require.NoError(t, legacy.Apply(lz4.LegacyOption(true)))
		w = legacy
	}
	_, err := w.Write(data)
	require.NoError(t, err)
	require.NoError(t, w.Close())
	return out.Bytes()
}

// smallELF has content as both a note segment and a .modinfo section.
func smallELF(t *testing.T, content string) []byte {
	const names, start = "\x00.modinfo\x00", 64 + 56 + 3*64
	var out bytes.Buffer
	for _, part := range []any{
		elf.Header64{
			Ident: [16]byte{0x7f, 'E', 'L', 'F', 2, 1, 1}, Machine: uint16(elf.EM_X86_64), Version: 1,
			Phoff: 64, Phentsize: 56, Phnum: 1, Shoff: 120, Shentsize: 64, Shnum: 3, Shstrndx: 2,
		},
		elf.Prog64{Type: uint32(elf.PT_NOTE), Off: start, Filesz: uint64(len(content))},
		elf.Section64{},
		elf.Section64{Name: 1, Type: uint32(elf.SHT_PROGBITS), Off: start, Size: uint64(len(content))},
		elf.Section64{Type: uint32(elf.SHT_STRTAB), Off: start + uint64(len(content)), Size: uint64(len(names))},
		[]byte(content + names),
	} {
		require.NoError(t, binary.Write(&out, le, part))
	}
	return out.Bytes()
}

func bzImage(t *testing.T, format string, image []byte) []byte {
	packed := compress(t, format, image)
	if format != ".gz" {
		packed = le.AppendUint32(packed, uint32(len(image)))
	}
	head := make([]byte, 3*512+100)
	head[0x1f1] = 2
	copy(head[0x202:], "HdrS")
	le.PutUint32(head[0x248:], 100)
	le.PutUint32(head[0x24c:], uint32(len(packed)))
	return append(append(head, packed...), "a signature"...)
}

func TestEveryPackagingGivesTheSameKernel(t *testing.T) {
	unpacksTo := func(want []byte, arch string, packed []byte) {
		got, err := Unpack(t.Context(), packed, arch)
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
	x86 := smallELF(t, "\x12\x00\x00\x00Xen\x00Linux version %s Linux version 6.1.0-9-cloud (x)"+strings.Repeat("\xe8\x01\x00\x00\x00", 99))
	require.Equal(t, "6.1.0-9-cloud", Release(x86))
	unpacksTo(x86, "amd64", x86)
	for _, format := range []string{".gz", "x86 xz", ".zst", "lz4"} {
		unpacksTo(x86, "amd64", bzImage(t, format, x86))
	}

	arm := append(make([]byte, 0x38), "ARM\x64"...)
	unpacksTo(arm, "arm64", arm)
	unpacksTo(arm, "arm64", compress(t, ".gz", arm))
	packed := compress(t, ".zst", arm)
	unpacksTo(arm, "arm64", append(le.AppendUint32(le.AppendUint32([]byte("MZ\x00\x00zimg"), 16), uint32(len(packed))), packed...))
}

func TestUnusableKernelsAreRefused(t *testing.T) {
	noPVH := smallELF(t, "no note")
	bzip2 := bzImage(t, ".zst", noPVH)
	copy(bzip2[3*512+100:], "BZh9")
	for want, data := range map[string][]byte{
		"not an x86-64": []byte("text"),
		"CONFIG_PVH":    noPVH,
		"cut short":     bzImage(t, ".gz", noPVH)[:0x300],
		"none of gzip":  bzip2,
	} {
		_, err := Unpack(t.Context(), data, "amd64")
		require.ErrorContains(t, err, want)
	}
	_, err := Unpack(t.Context(), noPVH, "arm64")
	require.ErrorContains(t, err, "not an arm64")
}

func TestModulesFollowTheirDependencies(t *testing.T) {
	dir := t.TempDir()
	write := func(name string, data []byte) {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), data, 0o600))
	}
	write("modules.builtin", []byte("kernel/drivers/virtio/virtio.ko\nkernel/drivers/char/virtio_console.ko\n"))
	for file, depends := range map[string]string{
		"virtio_mmio.ko.xz": "virtio,virtio-ring", "virtio-ring.ko.zst": "", "virtio_blk.ko.gz": "virtio_ring",
		"ext4.ko": "jbd2", "jbd2.ko": "", "unwanted.ko": "",
	} {
		_, format, _ := strings.Cut(file, ".ko")
		write(file, compress(t, format, smallELF(t, "depends="+depends+"\x00vermagic=6.1 SMP\x00")))
	}
	modules, err := Modules(dir, "6.1")
	require.NoError(t, err)
	var names []string
	for _, m := range modules {
		names = append(names, m.Name)
		require.Equal(t, elf.ELFMAG, string(m.Data[:4]))
	}
	require.Equal(t, []string{"virtio_ring", "virtio_mmio", "virtio_blk", "jbd2", "ext4"}, names)

	_, err = Modules(dir, "6.2")
	require.ErrorContains(t, err, "is for kernel 6.1")
	require.NoError(t, os.Remove(filepath.Join(dir, "jbd2.ko")))
	_, err = Modules(dir, "6.1")
	require.ErrorContains(t, err, "jbd2")
}

func TestInitrdIsACpioArchive(t *testing.T) {
	r := cpio.NewReader(bytes.NewReader(Initrd([]byte("agent"), []Module{{"b", []byte("1")}, {"a", []byte("22")}})))
	for _, want := range []struct {
		name, data string
		mode       cpio.FileMode
	}{
		{"dev", "", 0o40755}, {"dev/console", "", 0o20600}, {"init", "agent", 0o100755},
		{"modules", "", 0o40755}, {"modules/00-b.ko", "1", 0o100644}, {"modules/01-a.ko", "22", 0o100644},
	} {
		h, err := r.Next()
		require.NoError(t, err)
		data, err := io.ReadAll(r)
		require.NoError(t, err)
		require.Equal(t, []any{want.name, want.data, want.mode}, []any{h.Name, string(data), h.Mode})
	}
	_, err := r.Next()
	require.ErrorIs(t, err, io.EOF)
}
