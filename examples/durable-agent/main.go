// Command durable-agent is an agent of ten steps that prepares a release, asks for
// approval and publishes it. Kill it, kill its host or delete its sandbox: run it again
// and it goes on from where it was.
//
// It finds NATS by NATS_URL.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/schemas"
	"github.com/sandstate/sandstate/workflow"
)

// Task is a run's input.
type Task struct {
	Version string `json:"version"`
	// Outbox is a folder that stands for the outside world.
	Outbox string `json:"outbox"`
	// Pace is how many seconds the long commands take.
	Pace int `json:"pace"`
}

var agent = workflow.New("release", func(ctx context.Context, task Task) (string, error) {
	a := &steps{ctx: ctx}
	a.err = workflow.Goal(ctx, "packaged", schemas.Condition{Argv: []string{"tar", "-tf", "release.tar"}})

	notes, err := workflow.Step(ctx, "draft", task.Version, draft, workflow.Retry(5, time.Second, 0))
	if a.err = cmp.Or(a.err, err); a.err == nil {
		a.err = workflow.WriteFile(ctx, "write notes", "NOTES", []byte(notes))
	}
	a.sh("start server", true, `mkfifo ask tell; n=0; while read -r _ <ask; do n=$((n+1)); echo $n >tell; done`)
	if a.err == nil {
		a.err = workflow.Check(ctx, "server is up", schemas.Condition{Argv: []string{"sh", "-c", "grep -qs 'mkfif[o]' /proc/[0-9]*/cmdline"}})
	}
	a.sh("build", false, fmt.Sprintf("until test -p tell; do sleep 0.1; done; %s; sleep %d", note("build"), task.Pace))
	a.sh("test", false, fmt.Sprintf("%s; sleep %d", note("test"), task.Pace))
	if a.err != nil {
		return "", a.err
	}

	switch approved, err := workflow.Wait[bool](ctx, "approval", 7*24*time.Hour); {
	case errors.Is(err, workflow.ErrTimeout), err == nil && !approved:
		return "not approved\n", nil
	case err != nil:
		a.err = err
	}

	a.sh("sign", false, note("sign"))
	a.sh("package", false, note("package")+"; tar -cf release.tar NOTES journal")
	report := a.sh("report", false, "cat NOTES journal")
	if a.err != nil {
		return "", a.err
	}
	return workflow.Step(ctx, "publish", report, func(ctx context.Context, report string) (string, error) {
		// A repeat has the same key, and so writes the same file.
		return report, os.WriteFile(filepath.Join(task.Outbox, "release-"+workflow.Key(ctx)), []byte(report), 0o644)
	})
})

// draft stands for a call to a model: it never gives the same twice.
func draft(_ context.Context, version string) (string, error) {
	return fmt.Sprintf("Version %s, drafted at %s\n", version, time.Now().Format(time.TimeOnly)), nil
}

// note adds a line to a file, with a count from the server's memory. A step that was
// lost or repeated would show in both.
func note(step string) string { return `echo >ask; echo "$(cat tell) ` + step + `" >>journal` }

// steps runs scripts in the sandbox until one fails.
type steps struct {
	ctx context.Context
	err error
}

func (a *steps) sh(name string, detach bool, script string) string {
	if a.err != nil {
		return ""
	}
	out, err := workflow.Exec(a.ctx, name, schemas.ExecRequest{Argv: []string{"sh", "-ec", script}, Detach: detach})
	if a.err = err; err == nil && !detach && *out.ExitCode != 0 {
		a.err = fmt.Errorf("%s failed: %s", name, strings.TrimSpace(out.Stderr))
	}
	return out.Stdout
}

func main() {
	var task Task
	name := flag.String("name", "release", "the run, and its sandbox")
	lease := flag.Duration("lease", 10*time.Second, "how soon another worker may take over")
	flag.StringVar(&task.Version, "version", "1.0", "what to release")
	flag.StringVar(&task.Outbox, "outbox", os.TempDir(), "the folder to publish to")
	flag.IntVar(&task.Pace, "pace", 10, "how many seconds the build and the tests take")
	flag.Parse()
	log.SetFlags(0)
	if err := run(*name, task, *lease); err != nil {
		log.Fatal(err)
	}
}

func run(name string, task Task, lease time.Duration) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	conn, err := nats.Connect(cmp.Or(os.Getenv("NATS_URL"), nats.DefaultURL), nats.MaxReconnects(-1))
	if err != nil {
		return err
	}
	defer conn.Close()
	c, err := client.New(conn)
	if err != nil {
		return err
	}
	log.Printf("working on %s; approve it with: sandstate run signal %[1]s approval true", name)
	sandbox := workflow.InNewSandbox(name, schemas.CreateRequest{Image: "tiny", Memory: 256 << 20})
	report, err := agent.Run(ctx, c, name, task, sandbox, workflow.WithLease(lease))
	fmt.Print(report)
	return err
}
