package kernel

import (
	"bytes"
	"fmt"

	"golang.org/x/sys/unix"
)

// Initrd returns an uncompressed newc cpio archive of /init, /dev/console and
// /modules/NN-name.ko, numbered in the order given. Equal arguments give
// equal bytes.
func Initrd(init []byte, modules []Module) []byte {
	var a archive
	a.add("dev", unix.S_IFDIR|0o755, 0, nil)
	a.add("dev/console", unix.S_IFCHR|0o600, unix.Mkdev(5, 1), nil)
	a.add("init", unix.S_IFREG|0o755, 0, init)
	a.add("modules", unix.S_IFDIR|0o755, 0, nil)
	for i, m := range modules {
		a.add(fmt.Sprintf("modules/%02d-%s.ko", i, m.Name), unix.S_IFREG|0o644, 0, m.Data)
	}
	a.add("TRAILER!!!", 0, 0, nil)
	return a.Bytes()
}

// archive is written here because the cpio libraries cannot set a device's numbers.
type archive struct {
	bytes.Buffer
	inodes int
}

func (a *archive) add(name string, mode int, device uint64, data []byte) {
	a.inodes++
	const uid, gid, links, mtime, fsMajor, fsMinor, checksum = 0, 0, 1, 0, 0, 0, 0
	a.WriteString("070701")
	for _, field := range []int{
		a.inodes, mode, uid, gid, links, mtime, len(data), fsMajor, fsMinor,
		int(unix.Major(device)), int(unix.Minor(device)), len(name) + 1, checksum,
	} {
		fmt.Fprintf(&a.Buffer, "%08X", field)
	}
	for _, part := range [][]byte{[]byte(name + "\x00"), data} {
		a.Write(part)
		a.Write(make([]byte, -a.Len()&3))
	}
}
