// Package fuzztest gives fuzz tests a corpus that is worth running without the fuzzer.
package fuzztest

import (
	"math/rand/v2"
	"slices"
	"testing"
)

// splinters are what decoders of JSON, msgpack and varints tend to get wrong.
var splinters = []string{
	"\x00", "\xff", "\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01", "\xdd\xff\xff\xff\xff", "\xc6\x7f\xff\xff\xff", "\x91\x91\x91\x91",
	"-1", "0", "1e999", "99999999999999999999", "null", "[]", "{}", `""`, `"\ud800"`, `"`, ",", "*", ">", "../", "\r\n",
}

// Mutations returns the samples, and n changed copies that are the same on every run.
func Mutations(n int, samples ...[]byte) [][]byte {
	random, all := rand.New(rand.NewPCG(1, 1)), slices.Clone(samples)
	for i := range n {
		data := slices.Clone(samples[i%len(samples)])
		for range 1 + random.IntN(3) {
			from := random.IntN(len(data) + 1)
			to := min(from+random.IntN(6), len(data))
			switch choice := random.IntN(8); {
			case choice < 3 && from < len(data):
				data[from] ^= 1 << random.IntN(8)
			case choice == 3:
				data = data[:from]
			case choice == 4:
				data = slices.Insert(data, from, slices.Clone(data[from:to])...)
			default:
				data = slices.Replace(data, from, to, []byte(splinters[random.IntN(len(splinters))])...)
			}
		}
		all = append(all, data)
	}
	return all
}

// Seed adds [Mutations] to a test that takes only bytes.
func Seed(f *testing.F, n int, samples ...[]byte) {
	for _, data := range Mutations(n, samples...) {
		f.Add(data)
	}
}
