package workflow

import (
	"context"

	"github.com/sandstate/sandstate/schemas"
)

// Exec runs a program in the run's sandbox, exactly once in that sandbox's state: its
// output and a snapshot are committed together. An exit status other than 0 is no error.
// The output is its first 512 KiB. A run's sandbox steps take turns.
//
// All of req is compared in a replay, so keep a token that changes in the sandbox's own
// environment. What the program does outside the sandbox can repeat after a crash.
func Exec(ctx context.Context, name string, req schemas.ExecRequest) (schemas.Output, error) {
	return inService[schemas.Output](ctx, schemas.StepRequest{Kind: schemas.StepExec, Name: name, Exec: &req})
}

// WriteFile is like [Exec], and writes a file of at most 512 KiB.
func WriteFile(ctx context.Context, name, path string, data []byte) error {
	_, err := inService[any](ctx, schemas.StepRequest{Kind: schemas.StepWrite, Name: name, Write: &schemas.WriteRequest{Path: path, DataBase64: data}})
	return err
}

// ReadFile is like [Exec], and reads a file of at most 8 MiB.
func ReadFile(ctx context.Context, name, path string) ([]byte, error) {
	return inService[[]byte](ctx, schemas.StepRequest{Kind: schemas.StepRead, Name: name, Path: path})
}

// Check declares a condition that must hold in the sandbox at every resume from here on,
// or else the run blocks. It replaces a check of the same name.
func Check(ctx context.Context, name string, c schemas.Condition) error {
	_, err := inService[any](ctx, schemas.StepRequest{Kind: schemas.StepCheck, Name: name, Condition: &c})
	return err
}

// Goal declares a condition that must hold in the sandbox before the run may complete,
// or else the run blocks. It replaces a goal of the same name.
func Goal(ctx context.Context, name string, c schemas.Condition) error {
	_, err := inService[any](ctx, schemas.StepRequest{Kind: schemas.StepGoal, Name: name, Condition: &c})
	return err
}
