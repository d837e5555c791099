package guestproto

import "fmt"

// Code classifies an [Error]. The values are those of the public contract.
type Code string

// The codes that a guest may give.
const (
	CodeInvalid      Code = "invalid"
	CodeNotFound     Code = "not_found"
	CodeTooLarge     Code = "too_large"
	CodeNoCapacity   Code = "no_capacity"
	CodeIncompatible Code = "incompatible"
	CodeStorageFull  Code = "storage_full"
	CodeInterrupted  Code = "interrupted"
	CodeInternal     Code = "internal"
)

// Error is a failed call.
type Error struct {
	Code    Code   `msgpack:"code"`
	Message string `msgpack:"message"`
	// Cursor accompanies an interrupted read of output: how far it survived.
	Cursor *Cursor `msgpack:"cursor,omitempty"`
	// Offset accompanies an interrupted write: how many bytes survived.
	Offset *int64 `msgpack:"offset,omitempty"`
}

func (e *Error) Error() string { return e.Message }

// Errorf returns an *[Error] with the given code.
func Errorf(code Code, format string, args ...any) error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

// Gap returns the error for a piece that starts at offset when only the first
// have bytes of what it belongs to are there.
func Gap(what string, have, offset int64) error {
	return &Error{
		Code:    CodeInterrupted,
		Message: fmt.Sprintf("%s holds %d bytes, so it cannot continue at %d: send it again from there", what, have, offset),
		Offset:  &have,
	}
}
