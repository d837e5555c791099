package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/internal/cli/flagtype"
	"github.com/sandstate/sandstate/schemas"
)

const (
	envHelp     = "set a variable as `K[=V]`; K alone passes on this shell's value (repeatable)"
	idleHelp    = "pause it once it has been idle this long, or never"
	standbyHelp = "stop it once it has been paused this long, or forever"
	egressHelp  = "where it may connect: open is every public address, and a list holds names, *.domains and CIDRs"
)

func (a *app) create() *cobra.Command {
	var req schemas.CreateRequest
	var env, labels, volumes, drives []string
	cmd := &cobra.Command{
		Use:   "create NAME",
		Short: "Create a sandbox and boot it",
		Long: `Create a sandbox and boot it. An image made by "image commit" brings its own
defaults for --cpus, --memory and --disk.

With --durability step, an exit status, a detached start or a file write is
acknowledged only once a snapshot that holds it is stored. With interval it is
acknowledged at once, and a lost host can undo it until the next checkpoint.`,
		Example: `  sandstate create web
  sandstate create job --image tiny --memory 256m --label team=search
  sandstate create agent --cpus 2 --memory 4G --env API_KEY --env MODE=fast
  sandstate create db --volume data:/var/lib/db
  sandstate create helper --drive shared:/shared --store notes
  sandstate create dev --idle 30m --egress 'github.com,*.github.com'`,
		Args: takes("NAME"),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if req.Env, err = flagtype.Env(env); err != nil {
				return err
			}
			if req.Labels, err = flagtype.Labels(labels); err != nil {
				return err
			}
			if req.Volumes, err = flagtype.Mounts(volumes); err != nil {
				return err
			}
			if req.Drives, err = flagtype.Drives(drives); err != nil {
				return err
			}
			req.Stores = flagtype.Words(req.Stores)
			return a.change(cmd.Context(), "creating", args[0], new(req), func(s *client.Sandbox, ctx context.Context, opts ...client.CallOption) (schemas.Sandbox, error) {
				return s.Create(ctx, req, opts...)
			})
		},
	}
	f := cmd.Flags()
	f.StringVar(&req.Image, "image", "", "the `IMAGE` to start from (default base)")
	f.Var(flagtype.Count(&req.CPUs, 1), "cpus", "virtual CPUs (default 1)")
	f.Var(flagtype.Size(&req.Memory), "memory", "guest memory, at least 128MiB (default 1GiB)")
	f.Var(flagtype.Size(&req.Disk), "disk", "the root disk, of which only what is written is stored (default 10GiB)")
	f.StringVar(&req.Host, "host", "", "the `HOST` to start it on")
	f.StringArrayVarP(&env, "env", "e", nil, envHelp)
	f.StringArrayVarP(&labels, "label", "l", nil, "add a label as `K=V` (repeatable)")
	f.StringArrayVarP(&volumes, "volume", "v", nil, "mount a volume as `VOLUME:/path` (repeatable)")
	a.sharedFlags(cmd, &drives, &req.Stores)
	choice(cmd, "durability", "when a step is acknowledged (default step)", flagtype.Choice(&req.Durability, "step", "interval"))
	f.Var(flagtype.Idle(&req.Idle), "idle", idleHelp+" (default 5m)")
	f.Var(flagtype.Standby(&req.Standby), "standby", standbyHelp+" (default forever)")
	f.Var(flagtype.Egress(&req.Egress), "egress", egressHelp+" (default open)")
	completeFlag(cmd, "image", a.completeAnyImage)
	completeFlag(cmd, "volume", withColon(a.volumesIn(schemas.StateAvailable)))
	completeFlag(cmd, "host", a.completeHosts)
	return a.keyed(cmd)
}

// sharedFlags adds those that give a sandbox drives and stores.
func (a *app) sharedFlags(cmd *cobra.Command, drives, stores *[]string) {
	cmd.Flags().StringArrayVar(drives, "drive", nil, "mount a drive as `DRIVE:/path` (repeatable)")
	cmd.Flags().StringArrayVar(stores, "store", nil, "let it reach `STORE` from inside (repeatable)")
	completeFlag(cmd, "drive", withColon(a.completeDrives))
	completeFlag(cmd, "store", a.completeStores)
}
