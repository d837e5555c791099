package main

import (
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sandstate/sandstate/schemas"
)

func (a *app) portCommands() []*cobra.Command {
	return []*cobra.Command{a.forward(), a.preview(), a.gateway()}
}

func parseGuestPort(text string) (int, error) {
	port, err := strconv.ParseUint(strings.TrimPrefix(strings.TrimSuffix(strings.TrimSpace(text), "/tcp"), ":"), 10, 16)
	if err != nil || port == 0 {
		return 0, schemas.Errorf(schemas.CodeInvalid, "%.40q is not a TCP port: write a number from 1 to 65535", text)
	}
	return int(port), nil
}
