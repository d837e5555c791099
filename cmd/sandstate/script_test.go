package main

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/natstest"
)

const (
	patience = 2 * time.Minute
	// Without this a program built with -race sleeps for a second as it exits.
	noExitDelay = "GORACE=atexit_sleep_ms=0"
)

// TestMain also begins every sandstate that a test or a script runs.
func TestMain(m *testing.M) {
	// Guests look names up unasked, and no test's traffic leaves the machine.
	if err := os.Setenv("SANDSTATE_DNS", "127.0.0.1:9"); err != nil {
		panic(err)
	}
	testscript.Main(m, map[string]func(){"sandstate": main})
}

// scripts runs a folder of scenarios against the NATS at url.
func scripts(t *testing.T, dir, url string, env ...string) {
	commands := map[string]func(*testscript.TestScript, bool, []string){"exits": exits, "await": await, "capture": capture}
	testscript.Run(t, testscript.Params{
		Dir: dir, Cmds: commands, RequireExplicitExec: true,
		Setup: func(e *testscript.Env) error {
			e.Vars = append(e.Vars, noExitDelay, "NATS_URL="+url, "XDG_CONFIG_HOME="+e.WorkDir, "SANDSTATE_CACHE="+e.WorkDir+"/cache")
			e.Vars = append(e.Vars, env...)
			return nil
		},
	})
}

// exits STATUS ARGS... runs sandstate and requires that exit status.
func exits(ts *testscript.TestScript, _ bool, args []string) {
	status := 0
	err := ts.Exec("sandstate", args[1:]...)
	if e, ok := errors.AsType[*exec.ExitError](err); ok {
		status, err = e.ExitCode(), nil
	}
	if ts.Check(err); strconv.Itoa(status) != args[0] {
		ts.Fatalf("exit status %d, want %s", status, args[0])
	}
}

// await PATTERN PROGRAM ARGS... runs a program until its stdout matches.
func await(ts *testscript.TestScript, _ bool, args []string) {
	pattern := regexp.MustCompile("(?m)" + args[0])
	for end := time.Now().Add(patience); ts.Exec(args[1], args[2:]...) != nil || !pattern.MatchString(ts.ReadFile("stdout")); {
		if time.Now().After(end) {
			ts.Fatalf("no match for %s", args[0])
		}
		time.Sleep(50 * time.Millisecond)
	}
}

// capture NAME puts the last stdout in a variable.
func capture(ts *testscript.TestScript, _ bool, args []string) {
	ts.Setenv(args[0], strings.TrimSpace(ts.ReadFile("stdout")))
}

// refusingURL holds a loopback port on which nothing listens.
func refusingURL(t *testing.T) string {
	return fmt.Sprintf("nats://127.0.0.1:%d", natstest.Port(t))
}

func TestWithoutAHost(t *testing.T) {
	busy, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = busy.Close() })
	scripts(t, "testdata/plain", refusingURL(t), "BUSY="+busy.Addr().String(),
		"EMPTY_NATS="+natstest.Start(t, 1).URL(), "DOCTOR_NATS="+natstest.Start(t, 1).URL())
}

func TestEveryCommandHasHelpAndExamplesThatParse(t *testing.T) {
	word := regexp.MustCompile(`'[^']*'|"[^"]*"|[^\s)]+`)
	var check func(*cobra.Command)
	check = func(cmd *cobra.Command) {
		assert.NotEmpty(t, cmd.Short, cmd.CommandPath())
		assert.Contains(t, cmd.Example, cmd.CommandPath())
		for _, example := range regexp.MustCompile(`sandstate ([^#|<>\n]*)`).FindAllStringSubmatch(cmd.Example, -1) {
			found, args, err := (&app{completing: true}).root().Find(word.FindAllString(example[1], -1))
			require.NoError(t, err, example[0])
			require.NoError(t, found.ParseFlags(args), example[0])
			assert.NoError(t, found.ValidateArgs(found.Flags().Args()), example[0])
		}
		for _, sub := range cmd.Commands() {
			check(sub)
		}
	}
	check(new(app).root())
}

func TestReferenceNamesEveryCommandAndFlag(t *testing.T) {
	reference, err := os.ReadFile("../../docs/cli.md")
	require.NoError(t, err)
	root := new(app).root()
	for todo := root.Commands(); len(todo) > 0; todo = slices.Concat(todo[1:], todo[0].Commands()) {
		cmd := todo[0]
		name := strings.TrimPrefix(cmd.CommandPath(), "sandstate ")
		assert.Regexp(t, "`"+name+"[ `]", string(reference))
		for _, flag := range regexp.MustCompile(`--[a-z-]+`).FindAllString(cmd.LocalFlags().FlagUsages()+root.PersistentFlags().FlagUsages(), -1) {
			assert.True(t, strings.Contains(string(reference), flag), "%s %s", name, flag)
		}
	}
}
