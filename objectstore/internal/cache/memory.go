package cache

import (
	"math"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// Memory holds the most recently used values, up to a total length. Values
// are shared, so nobody may change one.
type Memory[K comparable] struct {
	mu          sync.Mutex
	values      *simplelru.LRU[K, []byte]
	used, limit int
}

// NewMemory returns an empty cache of limit bytes.
func NewMemory[K comparable](limit int) *Memory[K] {
	m := &Memory[K]{limit: limit}
	// NewLRU fails only for a size below one.
	m.values, _ = simplelru.NewLRU(math.MaxInt, func(_ K, v []byte) { m.used -= len(v) })
	return m
}

// Get returns a value, or nil.
func (m *Memory[K]) Get(key K) []byte {
	m.mu.Lock()
	defer m.mu.Unlock()
	value, _ := m.values.Get(key)
	return value
}

// Add keeps a value.
func (m *Memory[K]) Add(key K, value []byte) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.values.Remove(key)
	m.values.Add(key, value)
	for m.used += len(value); m.used > m.limit; {
		m.values.RemoveOldest()
	}
}
