// Command coding-agent does what a coding agent does with a sandbox. It clones a
// Python project, installs its packages and starts its dev server. It lets the
// sandbox fall asleep, carries on with it on another host, and commits an edit.
//
// It needs two hosts, as `sandstate dev --hosts 2` gives, and finds NATS by
// NATS_URL. The sandbox stays, so that its preview link can be opened.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/schemas"
)

const project = "/root/project"

var (
	name   = flag.String("name", "agent", "the sandbox to create")
	repo   = flag.String("repo", "", "the URL of a git repository that has a requirements.txt")
	index  = flag.String("index", "https://pypi.org/simple", "the URL of a Python package index")
	egress = flag.String("egress", "open", "where the sandbox may connect")
	serve  = flag.String("serve", "python3 app.py", "the command that runs the dev server")
	port   = flag.Int("port", 8000, "where that listens, on the guest's localhost")
	idle   = flag.Duration("idle", 10*time.Second, "how soon the sandbox falls asleep")
	push   = flag.String("push", "", "a branch to push the edit to")
)

func main() {
	log.SetFlags(0)
	if flag.Parse(); *repo == "" {
		log.Fatal("give the repository to clone, with -repo URL")
	}
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	conn, err := nats.Connect(cmp.Or(os.Getenv("NATS_URL"), nats.DefaultURL), nats.MaxReconnects(-1))
	if err != nil {
		return err
	}
	defer conn.Close()
	c, err := client.New(conn)
	if err != nil {
		return err
	}
	a := agent{client: c, box: c.Sandbox(*name)}
	for _, task := range []func(context.Context) error{a.prepare, a.startServer, a.sleep, a.changeHost, a.edit, a.share} {
		if err := task(ctx); err != nil {
			return err
		}
	}
	return nil
}

type agent struct {
	client *client.Client
	box    *client.Sandbox
	host   string
}

// exec runs a program as one durable step: once it returns, no failure undoes it.
func (a *agent) exec(ctx context.Context, cwd string, argv ...string) error {
	fmt.Println("$", strings.Join(argv, " "))
	out, err := a.box.Exec(ctx, schemas.ExecRequest{Argv: argv, Cwd: cwd}, client.Streams{Stdout: os.Stdout, Stderr: os.Stderr})
	if err == nil && *out.ExitCode != 0 {
		err = fmt.Errorf("%s exited with %d", argv[0], *out.ExitCode)
	}
	return err
}

func (a *agent) prepare(ctx context.Context) error {
	s, err := a.box.Create(ctx, schemas.CreateRequest{Idle: schemas.Idle(*idle), Egress: schemas.Egress(*egress)})
	if err != nil {
		return err
	}
	a.host = s.Host
	fmt.Println("created on host", s.Host)
	if err := a.exec(ctx, "", "git", "clone", "--quiet", "--", *repo, project); err != nil {
		return err
	}
	pip := []string{"pip", "install", "--quiet", "--disable-pip-version-check", "--root-user-action=ignore", "--index-url", *index}
	if rest, plain := strings.CutPrefix(*index, "http://"); plain {
		host, _, _ := strings.Cut(rest, "/")
		pip = append(pip, "--trusted-host", host)
	}
	return a.exec(ctx, project, append(pip, "--requirement", "requirements.txt")...)
}

// startServer makes the server a service, so that even a cold boot brings it back.
func (a *agent) startServer(ctx context.Context) error {
	server, err := a.box.Start(ctx, schemas.ExecRequest{Argv: []string{"sh", "-c", *serve}, Cwd: project, Detach: true, Restart: true})
	if err != nil {
		return err
	}
	for deadline := time.Now().Add(2 * time.Minute); ; time.Sleep(250 * time.Millisecond) {
		if err := a.visit(ctx); err == nil {
			return nil
		} else if time.Now().After(deadline) {
			return fmt.Errorf("%w: `sandstate logs %s %s` has the server's output", err, *name, server.ID())
		}
	}
}

// visit prints the first line of the server's page.
func (a *agent) visit(ctx context.Context) error {
	browser := http.Client{Timeout: time.Minute, Transport: &http.Transport{
		DisableKeepAlives: true, // an open connection would keep the sandbox awake
		DialContext:       func(ctx context.Context, _, _ string) (net.Conn, error) { return a.box.Dial(ctx, *port) },
	}}
	reply, err := browser.Get(fmt.Sprintf("http://localhost:%d/", *port))
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	page, err := io.ReadAll(io.LimitReader(reply.Body, 200))
	line, _, _ := strings.Cut(string(page), "\n")
	fmt.Printf("the server says %q\n", line)
	return err
}

// sleep does nothing until the sandbox has paused itself. Reading its state does
// not keep it awake.
func (a *agent) sleep(ctx context.Context) error {
	for ; ; time.Sleep(250 * time.Millisecond) {
		s, err := a.box.Get(ctx)
		if err != nil {
			return err
		}
		if s.State != schemas.StateRunning {
			fmt.Printf("%s: %s\n", s.State, s.Reason)
			return nil
		}
	}
}

// changeHost is only for show, since any command would wake the sandbox.
func (a *agent) changeHost(ctx context.Context) error {
	hosts, err := a.client.Hosts(ctx)
	if err != nil {
		return err
	}
	for _, h := range hosts {
		if h.State != schemas.HostAlive || h.Name == a.host {
			continue
		}
		s, err := a.box.Resume(ctx, schemas.ResumeRequest{Host: h.Name})
		if err != nil {
			return err
		}
		fmt.Println("resumed on host", s.Host)
		return a.visit(ctx)
	}
	return errors.New("there is no other host: start two, with `sandstate dev --hosts 2`")
}

func (a *agent) edit(ctx context.Context) error {
	if _, err := a.box.WriteFile(ctx, project+"/NOTES.md", strings.NewReader("Edited in a sandbox.\n"), 0); err != nil {
		return err
	}
	steps := [][]string{
		{"git", "add", "NOTES.md"},
		{"git", "-c", "user.name=agent", "-c", "user.email=agent@example.invalid", "commit", "--quiet", "--message", "Add notes"},
	}
	if *push != "" {
		steps = append(steps, []string{"git", "push", "--quiet", "origin", "HEAD:refs/heads/" + *push})
	}
	for _, argv := range steps {
		if err := a.exec(ctx, project, argv...); err != nil {
			return err
		}
	}
	return nil
}

func (a *agent) share(ctx context.Context) error {
	link, err := a.box.Preview(ctx, schemas.PreviewRequest{Port: *port})
	if err == nil {
		fmt.Println("preview:", cmp.Or(link.URL, "no gateway is running"))
	}
	return err
}
