package test

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"testing"
	"time"

	"github.com/sandstate/sandstate/test/programs"
)

// patience bounds every wait. Nothing takes nearly as long unless it is broken.
const patience = 3 * time.Minute

// The programs. Daemons run as agent, which has the failpoints, and the race
// detector if the tests have it and are not short.
var scratch, cli, agent, natsServer string

func TestMain(m *testing.M) {
	flag.Parse()
	code, err := buildAndRun(m)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

func buildAndRun(m *testing.M) (code int, err error) {
	// Guests look names up unasked, and no test's traffic leaves the machine.
	if err := os.Setenv("SANDSTATE_DNS", "127.0.0.1:9"); err != nil {
		return 0, err
	}
	if scratch, err = os.MkdirTemp("", "sandstate-test-"); err != nil {
		return 0, err
	}
	defer os.RemoveAll(scratch)
	if dir := os.Getenv(programs.Variable); dir != "" {
		cli, agent, natsServer = filepath.Join(dir, programs.CLI), filepath.Join(dir, programs.Agent), filepath.Join(dir, programs.NATS)
		return m.Run(), nil
	}
	cli, agent, natsServer = filepath.Join(scratch, "sandstate"), filepath.Join(scratch, "agent"), filepath.Join(scratch, "nats-server")
	build := []string{"go", "build", "-tags=failpoints", "-o", agent, "../cmd/sandstate"}
	if info, _ := debug.ReadBuildInfo(); !testing.Short() && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		// As in the Makefile, compression is left uninstrumented.
		build = slices.Insert(build, 2, "-race", "-gcflags=github.com/klauspost/compress/...=-race=false")
	}
	for _, argv := range [][]string{
		{"env", "CGO_ENABLED=0", "go", "build", "-trimpath", "-ldflags=-s -w", "-o", scratch, "../cmd/sandstate-guest"},
		{"go", "build", "-o", scratch, "../cmd/sandstate"},
		{"go", "build", "-o", natsServer, "github.com/nats-io/nats-server/v2"},
		build,
		{cli, "setup"},
	} {
		if out, err := exec.Command(argv[0], argv[1:]...).CombinedOutput(); err != nil {
			return 0, fmt.Errorf("%v: %w\n%s", argv, err, out)
		}
	}
	return m.Run(), nil
}
