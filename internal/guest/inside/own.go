package inside

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/sandstate/sandstate/internal/storecall/storecli"
	"github.com/sandstate/sandstate/schemas"
)

// ownCommands are those on the sandbox itself.
func (c connection) ownCommands() []storecli.Command {
	return []storecli.Command{
		{Name: "checkpoint", Aliases: []string{"checkpoint create"}, Args: []string{"[CHECKPOINT]"}, Short: "Keep this sandbox's present state under a name", Changes: true, Prepare: c.checkpoint},
		{Name: "checkpoint ls", Aliases: []string{"checkpoint list", "checkpoints"}, Short: "List this sandbox's checkpoints", Prepare: c.checkpoints},
		{Name: "hold", Args: []string{"DURATION"}, Short: "Keep this sandbox from pausing for a time; off ends that", Changes: true, Prepare: c.hold},
		{Name: "get", Aliases: []string{"status", "whoami"}, Short: "Show this sandbox's name, stores and drives", Prepare: c.get},
	}
}

// ask sends a verb, and prints the reply as it came or by say.
func ask[Reply any](ctx context.Context, c connection, env storecli.Env, verb string, request any, say func(Reply) string) error {
	var raw json.RawMessage
	var reply Reply
	err := c.under("/sandbox/")(ctx, verb, env.Key, request, &raw)
	if err == nil && env.JSON != nil {
		return env.JSON(raw)
	} else if err == nil {
		err = json.Unmarshal(raw, &reply)
	}
	if err == nil {
		_, err = fmt.Fprint(env.Stdout, storecli.Visible(say(reply), "\n"))
	}
	return err
}

func (c connection) checkpoint(f *pflag.FlagSet) func(context.Context, storecli.Env, []string) error {
	var req schemas.CheckpointRequest
	f.StringVarP(&req.Comment, "comment", "m", "", "one line of `TEXT` about it")
	return func(ctx context.Context, env storecli.Env, args []string) error {
		req.Name = strings.TrimSpace(strings.Join(args, ""))
		return ask(ctx, c, env, schemas.VerbCheckpoint, req, func(kept schemas.Checkpoint) string { return kept.Name + "\n" })
	}
}

func (c connection) checkpoints(*pflag.FlagSet) func(context.Context, storecli.Env, []string) error {
	return func(ctx context.Context, env storecli.Env, _ []string) error {
		return ask(ctx, c, env, schemas.VerbCheckpoints, schemas.Empty{}, func(list schemas.CheckpointList) (lines string) {
			for _, kept := range list.Checkpoints {
				lines += strings.TrimSpace(fmt.Sprintf("%s  %s  %s", kept.TakenAt.Local().Format(time.DateTime), kept.Name, kept.Comment)) + "\n"
			}
			return lines
		})
	}
}

func (c connection) hold(*pflag.FlagSet) func(context.Context, storecli.Env, []string) error {
	return func(ctx context.Context, env storecli.Env, args []string) (err error) {
		req := schemas.HoldRequest{Release: strings.EqualFold(strings.TrimSpace(args[0]), "off")}
		if !req.Release {
			if req.For, err = schemas.ParseDuration(args[0]); err != nil {
				return err
			}
			req.Release = req.For == 0
		}
		return ask(ctx, c, env, schemas.VerbHold, req, func(s schemas.Sandbox) string {
			if s.HeldUntil.IsZero() {
				return s.Name + " is not held\n"
			}
			return s.Name + " is held until " + s.HeldUntil.Local().Format(time.RFC3339) + "\n"
		})
	}
}

func (c connection) get(*pflag.FlagSet) func(context.Context, storecli.Env, []string) error {
	return func(ctx context.Context, env storecli.Env, _ []string) error {
		return ask(ctx, c, env, schemas.VerbGet, schemas.Empty{}, func(s schemas.Sandbox) string {
			var drives []string
			for _, d := range s.Drives {
				drives = append(drives, d.Drive+":"+d.Path)
			}
			return fmt.Sprintf("name    %s\nuid     %s\nstores  %s\ndrives  %s\n", s.Name, s.UID, strings.Join(s.Stores, ","), strings.Join(drives, ","))
		})
	}
}
