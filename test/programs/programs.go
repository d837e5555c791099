// Package programs builds the checkout's programs for the end-to-end tests.
package programs

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
)

// Variable names a folder that holds the programs already. It is set on a
// machine without Go, whose guest cache has been prepared too.
const Variable = "SANDSTATE_TEST_PROGRAMS"

// The programs' file names. Agent is the CLI with failpoints.
const (
	CLI   = "sandstate"
	Agent = "agent"
	Guest = "sandstate-guest"
	NATS  = "nats-server"
)

var buildArgs = map[string][]string{
	CLI:   {"github.com/sandstate/sandstate/cmd/sandstate"},
	Agent: {"-tags=failpoints", "github.com/sandstate/sandstate/cmd/sandstate"},
	Guest: {"-trimpath", "-ldflags=-s -w", "github.com/sandstate/sandstate/cmd/sandstate-guest"},
	NATS:  {"github.com/nats-io/nats-server/v2"},
}

// Build writes the named program into dir, linked statically.
func Build(ctx context.Context, dir, name string) error {
	cmd := exec.CommandContext(ctx, "go", slices.Concat([]string{"build", "-o", filepath.Join(dir, name)}, buildArgs[name])...)
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("build %s: %w\n%s", name, err, out)
	}
	return nil
}
