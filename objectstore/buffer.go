package objectstore

import "sync"

// slack is room for what zstd adds to bytes that it cannot shrink.
const slack = 128

// largeBuffer holds the largest frame. A bulk upload would otherwise make two bytes of garbage for each that it stores.
type largeBuffer [bulkPages*PageSize + slack]byte

var largeBuffers = sync.Pool{New: func() any { return new(largeBuffer) }}

// newBuffer returns an empty slice with room for n bytes, plain or compressed.
func newBuffer(n int) []byte {
	if n == bulkPages*PageSize {
		return largeBuffers.Get().(*largeBuffer)[:0]
	}
	return make([]byte, 0, n+slack)
}

// recycle takes back a slice from newBuffer, to which nothing may refer any more.
func recycle(buf []byte) {
	if cap(buf) == len(largeBuffer{}) {
		largeBuffers.Put((*largeBuffer)(buf[:cap(buf)]))
	}
}
