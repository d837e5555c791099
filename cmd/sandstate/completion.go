package main

import (
	"os"

	"github.com/spf13/cobra"
)

func (a *app) completion() *cobra.Command {
	return &cobra.Command{
		Use:   "completion bash|zsh|fish",
		Short: "Print a shell's completion script",
		Long: `Print a script that completes commands, flags, and the names of sandboxes,
checkpoints, volumes, images, hosts and processes. With bash it needs the
bash-completion package.`,
		Example: `  source <(sandstate completion bash)
  sandstate completion zsh > "${fpath[1]}/_sandstate"
  sandstate completion fish > ~/.config/fish/completions/sandstate.fish`,
		Args: takes("a shell"), ValidArgs: []string{"bash", "zsh", "fish"},
		RunE: func(cmd *cobra.Command, args []string) error {
			switch args[0] {
			case "bash":
				return cmd.Root().GenBashCompletionV2(os.Stdout, true)
			case "zsh":
				return cmd.Root().GenZshCompletion(os.Stdout)
			case "fish":
				return cmd.Root().GenFishCompletion(os.Stdout, true)
			}
			return usage(cmd, "there is completion for bash, zsh and fish, not %.40q", args[0])
		},
	}
}
