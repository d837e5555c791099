package mcpserver

import (
	"context"
	"fmt"
	"strings"

	"github.com/sandstate/sandstate/schemas"
)

type createInput struct {
	target
	Image  string `json:"image,omitempty" jsonschema:"default base, a small Debian with python3, pip, git and curl"`
	CPUs   int    `json:"cpus,omitempty" jsonschema:"default 1"`
	Memory string `json:"memory,omitempty" jsonschema:"such as 512MiB; default 1GiB"`
}

type forkInput struct {
	target
	Name string `json:"name" jsonschema:"of the new sandbox"`
	At   string `json:"at,omitempty" jsonschema:"a checkpoint; default the present"`
}

// addSandboxTools adds those that reach beyond one sandbox.
func (s *server) addSandboxTools() {
	add(s, "create_sandbox", adds, "Create a sandbox, with a name of letters, digits, _ and -.", func(ctx context.Context, in createInput) (_ string, err error) {
		req := schemas.CreateRequest{Image: strings.TrimSpace(in.Image), CPUs: in.CPUs}
		if in.Memory != "" {
			if req.Memory, err = schemas.ParseSize(in.Memory); err != nil {
				return "", err
			}
		}
		made, err := s.sandbox(in.target).Create(ctx, req)
		return said(err, "sandbox %s is %s", made.Name, made.State)
	})
	add(s, "list_sandboxes", reads, "List the sandboxes, with their states and images.", func(ctx context.Context, in paged) (string, error) {
		return lines(each(s.Client.Sandboxes(ctx, nil)), in.Skip, s.room(), func(b schemas.Sandbox) string {
			return fmt.Sprintf("%s\t%s\t%s", b.Name, b.State, b.Image)
		})
	})
	add(s, "remove_sandbox", destroys, "Delete a sandbox for good, with its files and checkpoints.", func(ctx context.Context, in target) (string, error) {
		gone, err := s.sandbox(in).Remove(ctx)
		return said(err, "sandbox %s is %s", gone.Name, gone.State)
	})
	add(s, "fork", adds, "Start a new sandbox with this one's files and running processes, to try something beside it.",
		func(ctx context.Context, in forkInput) (string, error) {
			children, err := s.sandbox(in.target).Fork(ctx, schemas.ForkRequest{Names: []string{strings.TrimSpace(in.Name)}, At: strings.TrimSpace(in.At)})
			if err != nil {
				return "", err
			} else if children[0].Error != nil {
				return "", children[0].Error
			}
			return fmt.Sprintf("sandbox %s is %s", children[0].Name, children[0].State), nil
		})
}
