package format

import "encoding/binary"

// EncodeHints packs rising stream sequences.
func EncodeHints(seqs []uint64) []byte {
	var packed []byte
	var last uint64
	for _, seq := range seqs {
		packed, last = binary.AppendUvarint(packed, seq-last), seq
	}
	return packed
}

// DecodeHints fills seqs as far as packed reaches. No hash covers hints, so
// bad ones are not an error.
func DecodeHints(seqs []uint64, packed []byte) {
	var last uint64
	for i := range seqs {
		delta, n := binary.Uvarint(packed)
		if n <= 0 {
			return
		}
		last, packed = last+delta, packed[n:]
		seqs[i] = last
	}
}

// HintShare returns the share of the frames' sequences that part i of n carries.
func HintShare(seqs []uint64, i, n int) []uint64 {
	each := (len(seqs) + n - 1) / n
	return seqs[min(i*each, len(seqs)):min((i+1)*each, len(seqs))]
}
