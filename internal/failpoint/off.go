//go:build !failpoints

// Package failpoint lets tests kill the real program at labelled points. It
// does nothing unless built with the failpoints tag.
package failpoint

// Reach marks a point.
func Reach(string) {}
