package main

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/internal/cli/display"
	"github.com/sandstate/sandstate/internal/cli/filecopy"
)

func (a *app) cp() *cobra.Command {
	return a.keyed(&cobra.Command{
		Use:   "cp SRC DST",
		Short: "Copy a file or a folder into or out of a sandbox or a drive",
		Long: `Copy a file or a folder. Either side, or both, may be NAME:PATH, where a relative
path starts where commands do. A dash stands for stdin or stdout. NAME is a
sandbox's or else a drive's, and drive:NAME:PATH is always a drive's.

As with cp -r, the source goes inside DST if that is a folder, and otherwise becomes
DST. A source that ends in /. gives only its contents. Each file appears whole or
not at all.`,
		Example: `  sandstate cp main.py web:
  sandstate cp ./site web:/srv/site
  sandstate cp web:/srv/site/. ./backup
  sandstate cp data.csv drive:shared:/inputs/
  sandstate cp web:/var/log/app.log - | tail`,
		Args: takes("SRC", "DST"), ValidArgsFunction: a.completePath,
		RunE: func(cmd *cobra.Command, args []string) error {
			src, dst, err := filecopy.Parse(args[0], args[1])
			if err != nil {
				return err
			}
			c, err := a.client()
			if err != nil {
				return err
			}
			progress := display.NewProgress(os.Stderr)
			copier := filecopy.Copier{
				Client: c, Stdin: os.Stdin, Stdout: os.Stdout, Key: client.IdempotencyKey(a.key),
				Progress: func(done, total int64) {
					if args[0] != "-" && args[1] != "-" { // a bar would mix with what is typed or shown
						progress.Bytes("copying "+args[0], done, total)
					}
				},
			}
			result, err := copier.Copy(cmd.Context(), src, dst)
			if progress.Close(); err != nil || args[1] == "-" {
				return err
			}
			if result.Conflict {
				_ = display.Line(os.Stderr, "another writer changed the file meanwhile, so this version is kept as %s", result.Path)
			}
			return a.print(result, nil)
		},
	})
}
