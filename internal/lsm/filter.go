package lsm

const (
	bitsPerKey = 10
	probes     = 7
)

// filter is a Bloom filter, which is wrong for about one absent key in a hundred.
type filter []byte

// hashOf is FNV-1a with the last mixing of MurmurHash3. It is part of the format.
func hashOf(key string) uint64 {
	h := uint64(14695981039346656037)
	for i := range len(key) {
		h = (h ^ uint64(key[i])) * 1099511628211
	}
	h = (h ^ h>>33) * 0xff51afd7ed558ccd
	h = (h ^ h>>33) * 0xc4ceb9fe1a85ec53
	return h ^ h>>33
}

func newFilter(hashes []uint64) filter {
	f := make(filter, len(hashes)*bitsPerKey/8+8)
	for _, hash := range hashes {
		for i := range uint64(probes) {
			at, bit := f.probe(hash, i)
			f[at] |= bit
		}
	}
	return f
}

func (f filter) probe(hash, i uint64) (at uint64, bit byte) {
	n := (hash + i*(hash>>32|1)) % (8 * uint64(len(f)))
	return n / 8, 1 << (n % 8)
}

func (f filter) mayHave(hash uint64) bool {
	for i := range uint64(probes) {
		if at, bit := f.probe(hash, i); f[at]&bit == 0 {
			return false
		}
	}
	return true
}
