package main

import (
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/spf13/cobra"

	"github.com/sandstate/sandstate/internal/cli/flagtype"
	"github.com/sandstate/sandstate/internal/mcpserver"
	"github.com/sandstate/sandstate/schemas"
)

func (a *app) mcp() *cobra.Command {
	cfg, limit := mcpserver.Config{Version: version()}, schemas.Size(0)
	cmd := &cobra.Command{
		Use:   "mcp",
		Short: "Serve sandboxes and memory to an MCP client, on stdio",
		Long: `Serve the Model Context Protocol on stdin and stdout, with tools for commands,
files, checkpoints, forks and memory.

With --sandbox the tools reach that one sandbox and one store, and nothing else
in the namespace.`,
		Example: `  sandstate mcp
  sandstate mcp --sandbox web --max-output 8KiB`,
		Args: takes(),
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if cfg.MaxOutput = int(limit); !cmd.Flags().Changed("max-output") {
				cfg.MaxOutput = mcpserver.DefaultOutput
			} else if limit < mcpserver.MinOutput || limit > mcpserver.MaxOutput {
				return usage(cmd, "--max-output must be from %v to %v", schemas.Size(mcpserver.MinOutput), schemas.Size(mcpserver.MaxOutput))
			}
			if cmd.Flags().Changed("sandbox") && cfg.Sandbox == "" { // as from an unset variable
				return usage(cmd, "--sandbox needs a name")
			}
			if cfg.Client, err = a.client(); err != nil {
				return err
			}
			if cfg.Sandbox != "" {
				if _, err := cfg.Client.Sandbox(cfg.Sandbox).Get(cmd.Context()); err != nil {
					return err
				}
			}
			return mcpserver.New(cfg).Run(cmd.Context(), &mcp.StdioTransport{})
		},
	}
	f := cmd.Flags()
	f.Var(flagtype.Name(&cfg.Sandbox, schemas.KindSandbox), "sandbox", "confine the tools to this sandbox, which must exist")
	f.Var(flagtype.Name(&cfg.Store, schemas.KindStore), "store", "the store for memory (default the --sandbox's name, or memory)")
	f.Var(flagtype.Size(&limit), "max-output", "the most that one result holds (default 16KiB)")
	completeFlag(cmd, "sandbox", a.completeSandbox)
	return cmd
}
