package hostagent

import (
	"github.com/nats-io/nats.go"

	"github.com/sandstate/sandstate/internal/network"
)

// Network is what a host decides about its guests' traffic.
type Network struct{}

func (Network) resolve(*nats.Conn) (network.Config, error) { return network.Config{}, nil }
