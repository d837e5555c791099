package mcpserver

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/sandstate/sandstate/schemas"
)

type checkpointInput struct {
	target
	Name    string `json:"name,omitempty" jsonschema:"letters, digits, _ and -; default one that is made up"`
	Comment string `json:"comment,omitempty" jsonschema:"one short line"`
}

type rollbackInput struct {
	target
	Checkpoint string `json:"checkpoint"`
}

type diffInput struct {
	rollbackInput
	paged
}

func (s *server) addCheckpointTools() {
	add(s, "checkpoint", adds, "Keep the sandbox's files and running processes as they are now, to go back to.",
		func(ctx context.Context, in checkpointInput) (string, error) {
			c, err := s.sandbox(in.target).Checkpoint(ctx, schemas.CheckpointRequest{Name: strings.TrimSpace(in.Name), Comment: in.Comment})
			return said(err, "made checkpoint %s", c.Name)
		})
	add(s, "list_checkpoints", reads, "List the checkpoints, oldest first.", func(ctx context.Context, in listInput) (string, error) {
		return lines(each(s.sandbox(in.target).Checkpoints(ctx)), in.Skip, s.room(), func(c schemas.Checkpoint) string {
			return strings.TrimSpace(fmt.Sprintf("%s\t%s\t%s", c.Name, c.TakenAt.Format(time.RFC3339), c.Comment))
		})
	})
	add(s, "remove_checkpoint", destroys, "Give up a checkpoint.", func(ctx context.Context, in rollbackInput) (string, error) {
		return said(s.sandbox(in.target).RemoveCheckpoint(ctx, strings.TrimSpace(in.Checkpoint)), "removed checkpoint %s", in.Checkpoint)
	})
	add(s, "changed_files", reads, "List the files that were added, changed or removed since a checkpoint.",
		func(ctx context.Context, in diffInput) (string, error) {
			return lines(s.sandbox(in.target).Diff(ctx, strings.TrimSpace(in.Checkpoint)), in.Skip, s.room(), func(c schemas.FileChange) string {
				return c.Change + "\t" + oneLine(c.Path)
			})
		})
	add(s, "rollback", destroys, "Take files and processes back to a checkpoint. The result says how to undo that.",
		func(ctx context.Context, in rollbackInput) (string, error) {
			back, err := s.sandbox(in.target).Rollback(ctx, schemas.RollbackRequest{Checkpoint: strings.TrimSpace(in.Checkpoint)})
			ended := ""
			if back.Boot == schemas.BootCold {
				ended = " It has booted afresh, so its processes have ended."
			}
			return said(err, "It is back at %s.%s To undo this, roll back to %s.", back.Checkpoint, ended, back.Undo)
		})
}
