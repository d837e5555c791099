// Package network is the host's end of a guest's network.
package network

// Config is the same for all the guests of a host.
type Config struct{}
