package main

import (
	"bufio"
	"cmp"
	"context"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/internal/cli/display"
	"github.com/sandstate/sandstate/schemas"
)

func (a *app) drive() *cobra.Command {
	return parent(&cobra.Command{
		Use:   "drive",
		Short: "Manage folders that many sandboxes share",
		Long: `A drive is a folder that many sandboxes mount read-write at once, on any hosts. cp
and file reach it with no sandbox.`,
		Example: `  sandstate drive create shared
  sandstate create web --drive shared:/shared`,
	}, a.driveCreate(), a.driveLs(), a.driveRm(), a.driveRepair())
}

func (a *app) completeDrives(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	return a.ask(cmd, typed, func(ctx context.Context, c *client.Client, offer func(name, about string)) {
		list, _ := c.Drives(ctx)
		for _, d := range list {
			offer(d.Name, d.Size.String())
		}
	})
}

// changeDrives makes cmd do one thing to each drive that it names.
func (a *app) changeDrives(doing string, do func(*client.Drive, context.Context, ...client.CallOption) (schemas.Drive, error), cmd *cobra.Command) *cobra.Command {
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return a.each(cmd.Context(), args, func(name string) error {
			return report(a, doing+" "+name, nil, display.DriveState, func(c *client.Client) (schemas.Drive, error) {
				return do(c.Drive(name), cmd.Context(), a.once())
			})
		})
	}
	return a.keyed(cmd)
}

func (a *app) driveCreate() *cobra.Command {
	return a.changeDrives("creating", (*client.Drive).Create, &cobra.Command{
		Use: "create DRIVE", Short: "Create an empty drive", Example: "  sandstate drive create shared", Args: takes("DRIVE"),
	})
}

func (a *app) driveRm() *cobra.Command {
	return a.changeDrives("deleting", (*client.Drive).Remove, &cobra.Command{
		Use:     "rm DRIVE...",
		Short:   "Delete drives, with all their files",
		Long:    "Delete drives, even if sandboxes have them mounted. To remove a file from one, see file rm.",
		Example: "  sandstate drive rm shared",
		Args:    takes("DRIVE..."), ValidArgsFunction: a.completeDrives, SuggestFor: likeRm,
	})
}

func (a *app) driveRepair() *cobra.Command {
	return a.changeDrives("checking", (*client.Drive).Repair, &cobra.Command{
		Use:     "repair DRIVE",
		Short:   "Check a drive's log and index, and get past any damage",
		Long:    repairHelp,
		Example: "  sandstate drive repair shared",
		Args:    takes("DRIVE"), ValidArgsFunction: inTurn(a.completeDrives),
	})
}

func (a *app) driveLs() *cobra.Command {
	return &cobra.Command{
		Use:   "ls [DRIVE[:PATH]]",
		Short: "List the drives, or a folder on one",
		Example: `  sandstate drive ls
  sandstate drive ls shared:/inputs`,
		Args: takes("[DRIVE:PATH]", "[PATH]"), ValidArgsFunction: inTurn(a.completeDrives), SuggestFor: likeLs,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return report(a, "listing drives", nil, display.Drives, func(c *client.Client) (list schemas.DriveList, err error) {
					list.Drives, err = c.Drives(cmd.Context())
					return list, err
				})
			}
			args[0] = strings.TrimSpace(args[0])
			if len(args) > 1 {
				args[0] = strings.TrimSuffix(args[0], ":")
			}
			place := strings.Join(args, ":")
			if strings.Count(place, ":") > 1 {
				place = strings.TrimPrefix(place, schemas.KindDrive+":")
			}
			name, path, _ := strings.Cut(place, ":")
			if err := schemas.CheckName(schemas.KindDrive, name); err != nil {
				return err
			}
			c, err := a.client()
			if err != nil {
				return err
			}
			out := bufio.NewWriter(os.Stdout)
			return cmp.Or(a.listFiles(cmd.Context(), out, c.Drive(name), cmp.Or(path, "/")), out.Flush())
		},
	}
}
