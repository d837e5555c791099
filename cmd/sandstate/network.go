package main

import (
	"github.com/spf13/cobra"

	"github.com/sandstate/sandstate/hostagent"
)

func networkFlags(*cobra.Command, *hostagent.Network) {}
