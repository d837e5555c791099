package ext4

import (
	"cmp"
	"errors"
	"slices"
	"strings"
)

const (
	xattrMagic = 0xea020000
	// The sizes of a block's header, and of an entry before its name.
	xattrHeader, xattrEntry = 32, 16

	accessACL, defaultACL = 2, 3
)

// namespaces numbers the prefixes that Linux has a use for. An ACL's is its whole name.
var namespaces = map[string]byte{
	"user.": 1, "system.posix_acl_access": accessACL, "system.posix_acl_default": defaultACL, "trusted.": 4, "security.": 6,
}

type xattr struct {
	namespace byte
	name      string
	value     []byte
}

// xattrBlock returns the block that holds a file's extended attributes, or nil.
// It leaves out those of other systems, such as com.apple.provenance.
func xattrBlock(all map[string]string) ([]byte, error) {
	list, err := sortedXattrs(all)
	if len(list) == 0 || err != nil {
		return nil, err
	}
	block := make([]byte, blockSize)
	for i, field := range []uint32{xattrMagic, 1, 1} { // one user, and one block
		le.PutUint32(block[4*i:], field)
	}
	// Entries grow from the front, to end in a word of zeros, and values from the back.
	front, back := xattrHeader, blockSize
	for _, x := range list {
		size, padded := int(roundUp(int64(xattrEntry+len(x.name)), 4)), int(roundUp(int64(len(x.value)), 4))
		if back -= padded; front+size+4 > back || len(x.name) > 255 {
			return nil, errors.New("its extended attributes take more than 4KiB, or one has too long a name")
		}
		copy(block[back:], x.value)
		entry := block[front:]
		entry[0], entry[1] = byte(len(x.name)), x.namespace
		if padded > 0 {
			le.PutUint16(entry[2:], uint16(back))
		}
		le.PutUint32(entry[8:], uint32(len(x.value)))
		le.PutUint32(entry[12:], xattrHash(x.name, block[back:][:padded]))
		copy(entry[xattrEntry:], x.name)
		front += size
	}
	return block, nil
}

// sortedXattrs gives the order in which the kernel searches.
func sortedXattrs(all map[string]string) (list []xattr, err error) {
	for key, value := range all {
		for prefix, namespace := range namespaces {
			name, ok := strings.CutPrefix(key, prefix)
			acl := namespace == accessACL || namespace == defaultACL
			if !ok || acl != (name == "") {
				continue
			}
			x := xattr{namespace, name, []byte(value)}
			if acl {
				if x.value, err = diskACL(x.value); err != nil {
					return nil, err
				}
			}
			list = append(list, x)
		}
	}
	slices.SortFunc(list, func(a, b xattr) int {
		return cmp.Or(cmp.Compare(a.namespace, b.namespace), cmp.Compare(len(a.name), len(b.name)), strings.Compare(a.name, b.name))
	})
	return list, nil
}

func xattrHash(name string, padded []byte) (hash uint32) {
	for _, c := range []byte(name) {
		hash = hash<<5 ^ hash>>27 ^ uint32(c)
	}
	for word := range slices.Chunk(padded, 4) {
		hash = hash<<16 ^ hash>>16 ^ le.Uint32(word)
	}
	return hash
}

// diskACL converts an ACL from the form that getxattr gives. On disk, only an
// entry for a named user or group has an id.
func diskACL(acl []byte) ([]byte, error) {
	const version, diskVersion, namedUser, namedGroup = 2, 1, 0x02, 0x08
	if len(acl)%8 != 4 || le.Uint32(acl) != version {
		return nil, errors.New("its ACL is malformed")
	}
	out := le.AppendUint32(nil, diskVersion)
	for entry := range slices.Chunk(acl[4:], 8) {
		if tag := le.Uint16(entry); tag != namedUser && tag != namedGroup {
			entry = entry[:4]
		}
		out = append(out, entry...)
	}
	return out, nil
}
