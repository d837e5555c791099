package main

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/internal/cli/display"
	"github.com/sandstate/sandstate/internal/cli/flagtype"
	"github.com/sandstate/sandstate/schemas"
)

func (a *app) volume() *cobra.Command {
	return parent(&cobra.Command{
		Use:   "volume",
		Short: "Manage disks that outlive sandboxes",
		Long: `A volume is an ext4 disk that outlives sandboxes, and is attached to one at a time.
It is attached when a sandbox is created, or while it is stopped.`,
		Example: `  sandstate volume create data --size 20G
  sandstate create web --volume data:/data`,
	}, a.volumeCreate(), a.volumeLs(), a.volumeGet(), a.volumeAttach(), a.volumeDetach(), a.volumeGrow(), a.volumeRm(), a.volumeRepair())
}

func (a *app) completeVolume() cobra.CompletionFunc {
	return inTurn(a.volumesIn(schemas.StateAvailable, schemas.StateAttached))
}

func (a *app) volumeCreate() *cobra.Command {
	var req schemas.VolumeRequest
	cmd := &cobra.Command{
		Use:   "create VOLUME",
		Short: "Create an empty volume",
		Example: `  sandstate volume create data
  sandstate volume create data --size 500m`,
		Args: takes("VOLUME"),
		RunE: func(cmd *cobra.Command, args []string) error {
			return report(a, "creating "+args[0], new(req), display.VolumeState, func(c *client.Client) (schemas.Volume, error) {
				return c.Volume(args[0]).Create(cmd.Context(), req, a.once())
			})
		},
	}
	cmd.Flags().Var(flagtype.Size(&req.Size), "size", "from 16MiB to 1TiB, of which only what is written is stored (default 10GiB)")
	return a.keyed(cmd)
}

func (a *app) volumeLs() *cobra.Command {
	return &cobra.Command{
		Use:     "ls",
		Short:   "List volumes",
		Example: "  sandstate volume ls",
		Args:    takes(), SuggestFor: likeLs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return report(a, "listing volumes", nil, display.Volumes, func(c *client.Client) (list schemas.VolumeList, err error) {
				list.Volumes, err = c.Volumes(cmd.Context())
				return list, err
			})
		},
	}
}

func (a *app) volumeGet() *cobra.Command {
	return &cobra.Command{
		Use:     "get VOLUME",
		Short:   "Show a volume's state",
		Example: "  sandstate volume get data --json | jq -r .sandbox",
		Args:    takes("VOLUME"), ValidArgsFunction: a.completeVolume(), SuggestFor: likeGet,
		RunE: func(cmd *cobra.Command, args []string) error {
			return report(a, "reading "+args[0], nil, display.Volume, func(c *client.Client) (schemas.Volume, error) {
				return c.Volume(args[0]).Get(cmd.Context())
			})
		},
	}
}

func (a *app) volumeAttach() *cobra.Command {
	return a.keyed(&cobra.Command{
		Use:   "attach VOLUME SANDBOX:PATH",
		Short: "Give a stopped sandbox a volume",
		Example: `  sandstate stop web
  sandstate volume attach data web:/data`,
		Args: takes("VOLUME", "SANDBOX:PATH", "[PATH]"), SuggestFor: []string{"mount"},
		ValidArgsFunction: inTurn(a.volumesIn(schemas.StateAvailable), withColon(a.completeSandboxes)),
		RunE: func(cmd *cobra.Command, args []string) error {
			sandbox, path, err := flagtype.Place(strings.Join(args[1:], ":"), "SANDBOX")
			if err == nil {
				err = schemas.CheckName(schemas.KindSandbox, sandbox)
			}
			if err != nil {
				return err
			}
			mount := schemas.Mount{Volume: args[0], Path: path}
			return report(a, "attaching "+args[0], &mount, display.VolumeState, func(c *client.Client) (v schemas.Volume, err error) {
				if _, err := c.Sandbox(sandbox).AttachVolume(cmd.Context(), mount, a.once()); err != nil {
					return v, err
				}
				return c.Volume(args[0]).Get(cmd.Context())
			})
		},
	})
}

func (a *app) volumeDetach() *cobra.Command {
	return a.keyed(&cobra.Command{
		Use:   "detach VOLUME [SANDBOX]",
		Short: "Take a volume from a stopped sandbox",
		Long: `Take a volume from a stopped sandbox. Without SANDBOX it is taken from whichever
has it, and one that none has is left as it is. Deleting a sandbox also frees its
volumes.`,
		Example: `  sandstate stop web
  sandstate volume detach data`,
		Args: takes("VOLUME", "[SANDBOX]"), SuggestFor: []string{"unmount", "umount"},
		ValidArgsFunction: inTurn(a.volumesIn(schemas.StateAttached), a.completeAnySandbox),
		RunE: func(cmd *cobra.Command, args []string) error {
			if a.key != "" && len(args) == 1 { // a repeat could find another holder, which has not seen the key
				return usage(cmd, "with --idempotency-key, name the SANDBOX too")
			}
			return report(a, "detaching "+args[0], nil, display.VolumeState, func(c *client.Client) (v schemas.Volume, err error) {
				ctx, volume := cmd.Context(), c.Volume(args[0])
				if len(args) > 1 {
					v.Sandbox = args[1]
				} else if v, err = volume.Get(ctx); err != nil || v.Sandbox == "" {
					return v, err
				}
				if _, err := c.Sandbox(v.Sandbox).DetachVolume(ctx, args[0], a.once()); err != nil {
					return v, err
				}
				return volume.Get(ctx)
			})
		},
	})
}

func (a *app) volumeGrow() *cobra.Command {
	var req schemas.VolumeRequest
	cmd := &cobra.Command{
		Use:   "grow VOLUME SIZE",
		Short: "Enlarge a volume",
		Long:  "Enlarge a volume that is available, or whose sandbox is stopped, to a new size.",
		Example: `  sandstate volume grow data 50G
  sandstate volume grow data --size 50G`,
		Args: takes("VOLUME", "[SIZE]"), ValidArgsFunction: a.completeVolume(), SuggestFor: []string{"resize", "extend", "expand"},
		RunE: func(cmd *cobra.Command, args []string) error {
			if (len(args) > 1) == (req.Size != 0) {
				return usage(cmd, "volume grow needs the new size once, as SIZE or --size")
			}
			if len(args) > 1 {
				if err := flagtype.Size(&req.Size).Set(args[1]); err != nil {
					return usage(cmd, "bad SIZE: %v", err)
				}
			}
			return report(a, "growing "+args[0], &req, display.VolumeState, func(c *client.Client) (schemas.Volume, error) {
				return c.Volume(args[0]).Grow(cmd.Context(), req.Size, a.once())
			})
		},
	}
	cmd.Flags().Var(flagtype.Size(&req.Size), "size", "the new size, instead of the argument")
	return a.keyed(cmd)
}

func (a *app) volumeRm() *cobra.Command {
	return a.keyed(&cobra.Command{
		Use:   "rm VOLUME...",
		Short: "Delete volumes and their contents",
		Long: `Delete volumes that are not attached. If one cannot be deleted, the others still
are.`,
		Example: "  sandstate volume rm data",
		Args:    takes("VOLUME..."), ValidArgsFunction: a.volumesIn(schemas.StateAvailable), SuggestFor: likeRm,
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.each(cmd.Context(), args, func(name string) error {
				return report(a, "deleting "+name, nil, display.VolumeState, func(c *client.Client) (schemas.Volume, error) {
					return c.Volume(name).Remove(cmd.Context(), a.once())
				})
			})
		},
	})
}

func (a *app) volumeRepair() *cobra.Command {
	return a.keyed(&cobra.Command{
		Use:   "repair VOLUME",
		Short: "Check a volume's log, and get past any damage",
		Long: `Check a volume's log. If it is damaged, go on from what is whole, and say what
the damage was. A sound volume is left as it is.`,
		Example: "  sandstate volume repair data",
		Args:    takes("VOLUME"), ValidArgsFunction: a.completeVolume(),
		RunE: func(cmd *cobra.Command, args []string) error {
			return report(a, "checking "+args[0], nil, display.VolumeState, func(c *client.Client) (schemas.Volume, error) {
				return c.Volume(args[0]).Repair(cmd.Context(), a.once())
			})
		},
	})
}
