// Package mcpserver gives a language model sandboxes and memory, as MCP tools. Every
// result is text, and is bounded to suit a model's context.
package mcpserver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"
	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/schemas"
)

// The bounds of [Config.MaxOutput], and its default.
const (
	MinOutput     = 1 << 10
	DefaultOutput = 16 << 10
	MaxOutput     = 4 << 20
)

// Config says what the tools reach.
type Config struct {
	Client  *client.Client
	Version string
	// Sandbox, if set, is the only one that the tools can use, and they can make no other.
	Sandbox string
	// Store holds the memory. The default is named like Sandbox, or else "memory".
	Store string
	// MaxOutput is the most bytes in a tool's result.
	MaxOutput int
}

type server struct {
	Config
	mcp *mcp.Server
	// cursors has how far the model has read each process's output.
	cursors *lru.Cache[process, schemas.Cursor]
}

const instructions = `A sandbox is a Linux microVM in which commands run as root. Its files and running processes are kept ` +
	`through pauses and crashes, and it wakes by itself. Take a checkpoint before anything risky: a rollback brings back ` +
	`both files and processes. Memory lies outside every sandbox, and never rolls back.`

// New returns a server with all its tools.
func New(cfg Config) *mcp.Server {
	cfg.Store = cmp.Or(cfg.Store, cfg.Sandbox, "memory")
	s := &server{Config: cfg, mcp: mcp.NewServer(&mcp.Implementation{Name: "sandstate", Version: cfg.Version}, &mcp.ServerOptions{Instructions: instructions})}
	s.cursors, _ = lru.New[process, schemas.Cursor](4096) // fails only for a size below one
	s.mcp.AddReceivingMiddleware(s.bounded)
	if cfg.Sandbox == "" {
		s.addSandboxTools()
	}
	s.addCommandTools()
	s.addFileTools()
	s.addCheckpointTools()
	s.addMemoryTools()
	return s.mcp
}

// effect is what a client may tell its user of a tool.
type effect int

const (
	reads effect = iota
	adds
	destroys
)

// target is part of the input of every tool that works in a sandbox.
type target struct {
	Sandbox string `json:"sandbox" jsonschema:"the sandbox's name"`
}

func (s *server) name(t target) string { return cmp.Or(s.Sandbox, strings.TrimSpace(t.Sandbox)) }

func (s *server) sandbox(t target) *client.Sandbox { return s.Client.Sandbox(s.name(t)) }

func add[In any](s *server, name string, e effect, description string, do func(context.Context, In) (string, error)) {
	schema, err := jsonschema.For[In](nil)
	if err != nil {
		panic(err) // the types are ours
	}
	if s.Sandbox != "" {
		isTarget := func(name string) bool { return name == "sandbox" }
		delete(schema.Properties, "sandbox")
		schema.Required, schema.PropertyOrder = slices.DeleteFunc(schema.Required, isTarget), slices.DeleteFunc(schema.PropertyOrder, isTarget)
	}
	tool := &mcp.Tool{
		Name: name, Description: description, InputSchema: schema,
		Annotations: &mcp.ToolAnnotations{ReadOnlyHint: e == reads, DestructiveHint: new(e == destroys)},
	}
	mcp.AddTool(s.mcp, tool, func(ctx context.Context, _ *mcp.CallToolRequest, in In) (*mcp.CallToolResult, any, error) {
		text, err := do(ctx, in)
		if e, coded := errors.AsType[*schemas.Error](err); coded {
			text += fmt.Sprintf("%v (%s)", err, e.Code)
		} else if err != nil {
			text += err.Error()
		}
		return &mcp.CallToolResult{IsError: err != nil, Content: []mcp.Content{&mcp.TextContent{Text: text}}}, nil, nil
	})
}

// bounded cuts every result to size. That includes the library's refusal of an argument, which quotes it.
func (s *server) bounded(next mcp.MethodHandler) mcp.MethodHandler {
	return func(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
		result, err := next(ctx, method, req)
		if called, ok := result.(*mcp.CallToolResult); ok && called != nil {
			for _, content := range called.Content {
				if text, ok := content.(*mcp.TextContent); ok {
					text.Text = clip(text.Text, s.MaxOutput)
				}
			}
		}
		return result, err
	}
}

// room is how much of a result its contents may take, which leaves some for a note.
func (s *server) room() int { return s.MaxOutput - 400 }
