package schemas

import (
	"context"
	"errors"
	"fmt"
)

// Code is the stable, machine-readable part of an [Error].
type Code string

// The error codes. A later release may add more.
const (
	CodeInvalid       Code = "invalid"
	CodeForbidden     Code = "forbidden"
	CodeNotFound      Code = "not_found"
	CodeAlreadyExists Code = "already_exists"
	CodeConflict      Code = "conflict"
	CodeTooLarge      Code = "too_large"
	CodeNoCapacity    Code = "no_capacity"
	CodeIncompatible  Code = "incompatible"
	CodeCorrupt       Code = "corrupt"
	CodeStorageFull   Code = "storage_full"
	CodeInterrupted   Code = "interrupted"
	CodeUnavailable   Code = "unavailable"
	CodeInternal      Code = "internal"
)

// Error is a failure as callers see it.
type Error struct {
	Code    Code   `json:"code"`
	Message string `json:"message"`
	// Cursor accompanies an interrupted read of output: how far it survived.
	Cursor *Cursor `json:"cursor,omitempty" jsonschema:"with an interrupted read of output: how far it survived"`
	// Offset accompanies an interrupted write: how many bytes survived.
	Offset *int64 `json:"offset,omitempty" jsonschema:"with an interrupted write: how many bytes survived"`
}

// ErrorReply is the body of a reply that reports a failure.
type ErrorReply struct {
	Error *Error `json:"error"`
}

// Cursor is a position in a process's output. The epoch lets a host notice
// that the position lies in output which a recovery has since undone.
type Cursor struct {
	Epoch  uint64 `json:"epoch,omitempty" jsonschema:"pass it back unchanged"`
	Stdout int64  `json:"stdout,omitempty" jsonschema:"an offset in bytes"`
	Stderr int64  `json:"stderr,omitempty" jsonschema:"an offset in bytes"`
}

func (e *Error) Error() string { return e.Message }

// Errorf returns an *[Error] with the given code.
func Errorf(code Code, format string, args ...any) error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

// CodeOf returns the code of the *[Error] that err wraps. An expired or
// cancelled context is unavailable, any other error is internal, and nil has
// no code.
func CodeOf(err error) Code {
	if err == nil {
		return ""
	}
	if e, ok := errors.AsType[*Error](err); ok {
		return e.Code
	}
	if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) {
		return CodeUnavailable
	}
	return CodeInternal
}
