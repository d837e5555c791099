//go:build !failpoints

// Package failpoint lets tests kill the real program at labelled points. It
// does nothing unless built with the failpoints tag.
package failpoint

// Reach marks a point.
func Reach(string) {}

// Planted reports whether a test has asked for a fault, to show that it would notice.
func Planted(string) bool { return false }

// Count marks a point that is passed many times.
func Count(string) {}
