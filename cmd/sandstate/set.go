package main

import (
	"fmt"
	"reflect"

	"github.com/spf13/cobra"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/internal/cli/display"
	"github.com/sandstate/sandstate/internal/cli/flagtype"
	"github.com/sandstate/sandstate/schemas"
)

func (a *app) set() *cobra.Command {
	var req schemas.SetRequest
	var env, labels, volumes, drives []string
	cmd := &cobra.Command{
		Use: "set NAME", Aliases: []string{"update"},
		Short: "Change a sandbox's policies, environment, labels or size",
		Long: `Change what the flags name, and nothing else. It wakes nothing.

A new --egress replaces the old one at once, and ends the connections that it no
longer allows. Variables reach the commands that start afterwards. Drives and
stores come and go at once. --cpus, --memory, --disk and --volume need a stopped
sandbox, and a disk only grows.`,
		Example: `  sandstate set web --idle 30m --standby 7d
  sandstate set web --egress 'pypi.org,*.pythonhosted.org'
  sandstate set web --env API_KEY --remove-label draft
  sandstate stop web
  sandstate set web --memory 4G`,
		Args: takes("NAME"), ValidArgsFunction: a.completeSandbox,
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if len(env) > 0 {
				if req.Env, err = flagtype.Env(env); err != nil {
					return err
				}
			}
			if len(labels) > 0 {
				if req.Labels, err = flagtype.Labels(labels); err != nil {
					return err
				}
			}
			if req.Drives, err = flagtype.Drives(drives); err != nil {
				return err
			}
			for _, names := range []*[]string{&req.Stores, &req.RemoveStores, &req.RemoveDrives} {
				if len(*names) > 0 {
					*names = flagtype.Words(*names)
				}
			}
			mounts, err := flagtype.Mounts(volumes)
			if err != nil {
				return err
			}
			return a.applySet(cmd, args[0], req, mounts)
		},
	}
	f := cmd.Flags()
	f.Var(flagtype.Idle(&req.Idle), "idle", idleHelp)
	f.Var(flagtype.Standby(&req.Standby), "standby", standbyHelp)
	f.Var(flagtype.Egress(&req.Egress), "egress", egressHelp)
	choice(cmd, "durability", "when a step is acknowledged", flagtype.Choice(&req.Durability, "step", "interval"))
	f.StringArrayVarP(&env, "env", "e", nil, envHelp)
	f.StringArrayVar(&req.RemoveEnv, "remove-env", nil, "remove the variable `K` (repeatable)")
	f.StringArrayVarP(&labels, "label", "l", nil, "add or replace a label as `K=V` (repeatable)")
	f.StringArrayVar(&req.RemoveLabels, "remove-label", nil, "remove the label `K` (repeatable)")
	f.Var(flagtype.Count(&req.CPUs, 1), "cpus", "virtual CPUs")
	f.Var(flagtype.Size(&req.Memory), "memory", "guest memory, at least 128MiB")
	f.Var(flagtype.Size(&req.Disk), "disk", "the root disk")
	f.StringArrayVarP(&volumes, "volume", "v", nil, "attach a volume as `VOLUME:/path` (repeatable)")
	a.sharedFlags(cmd, &drives, &req.Stores)
	f.StringArrayVar(&req.RemoveDrives, "remove-drive", nil, "unmount `DRIVE` (repeatable)")
	f.StringArrayVar(&req.RemoveStores, "remove-store", nil, "take `STORE` from it (repeatable)")
	completeFlag(cmd, "remove-drive", a.completeDrives)
	completeFlag(cmd, "remove-store", a.completeStores)
	completeFlag(cmd, "volume", withColon(a.volumesIn(schemas.StateAvailable)))
	return a.keyed(cmd)
}

// applySet sends the set, if there is one, and then a command for each volume.
func (a *app) applySet(cmd *cobra.Command, name string, req schemas.SetRequest, mounts []schemas.Mount) error {
	var request any
	if !reflect.ValueOf(req).IsZero() {
		request = new(req)
	} else if len(mounts) == 0 {
		return usage(cmd, "set needs something to change, such as --idle or --egress")
	}
	return report(a, "changing "+name, request, display.Sandbox, func(c *client.Client) (s schemas.Sandbox, err error) {
		if request != nil {
			s, err = c.Sandbox(name).Set(cmd.Context(), req, a.once())
		}
		for i := 0; i < len(mounts) && err == nil; i++ {
			key := a.key
			if key != "" {
				key = fmt.Sprintf("%d/%s", i, key)
			}
			s, err = c.Sandbox(name).AttachVolume(cmd.Context(), mounts[i], client.IdempotencyKey(key))
			if err != nil && (request != nil || i > 0) {
				err = fmt.Errorf("the changes before attaching volume %q are made, but: %w", mounts[i].Volume, err)
			}
		}
		return s, err
	})
}
