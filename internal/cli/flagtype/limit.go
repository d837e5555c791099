package flagtype

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/sandstate/sandstate/schemas"
)

// CountLimit is like [Count] from one on, and takes the word unlimited for zero.
func CountLimit(into **int) pflag.Value {
	return limit(into, "N", func(n *int) pflag.Value { return Count(n, 1) })
}

// SizeLimit is like [Size], and takes the word unlimited for zero.
func SizeLimit(into **schemas.Size) pflag.Value { return limit(into, "SIZE", Size) }

func limit[T any](into **T, name string, flag func(*T) pflag.Value) pflag.Value {
	return value[*T]{into, name, func(text string) (*T, error) {
		n := new(T)
		if slices.Contains([]string{"unlimited", "none", "off"}, strings.ToLower(text)) {
			return n, nil
		}
		if err := flag(n).Set(text); err != nil {
			return nil, fmt.Errorf(`%w, or "unlimited"`, err)
		}
		return n, nil
	}}
}
