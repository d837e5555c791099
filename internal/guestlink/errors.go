package guestlink

import (
	"errors"
	"strings"
	"unicode"

	"github.com/sandstate/sandstate/internal/guestproto"
	"github.com/sandstate/sandstate/internal/link"
	"github.com/sandstate/sandstate/schemas"
)

const (
	maxMessage = 1024
	maxPath    = 4096
)

// Translate turns an error of package guestproto into a *[schemas.Error]. One
// that has no code, or a code that is not a guest's to give, is internal. Nil
// and errors that already have a public code are returned as they are.
func Translate(err error) error {
	if _, public := errors.AsType[*schemas.Error](err); public || err == nil {
		return err
	}
	out := &schemas.Error{Code: schemas.CodeInternal, Message: clean(err.Error(), maxMessage)}
	if out.Message == "" {
		out.Message = "the guest agent failed and gave no reason"
	}
	e, ok := errors.AsType[*guestproto.Error](err)
	if !ok {
		return out
	}
	switch e.Code {
	case guestproto.CodeInvalid, guestproto.CodeNotFound, guestproto.CodeTooLarge, guestproto.CodeAlreadyExists, guestproto.CodeConflict,
		guestproto.CodeNoCapacity, guestproto.CodeIncompatible, guestproto.CodeStorageFull:
		out.Code = schemas.Code(e.Code)
	case guestproto.CodeInterrupted:
		out.Code = schemas.CodeInterrupted
		if c := e.Cursor; c != nil {
			out.Cursor = &schemas.Cursor{Epoch: c.Epoch, Stdout: max(0, c.Stdout), Stderr: max(0, c.Stderr)}
		}
		if e.Offset != nil {
			out.Offset = new(max(0, *e.Offset))
		}
	}
	return out
}

// clean makes a guest's text safe for a terminal or a log: valid UTF-8 of at
// most limit bytes, with no control or formatting characters.
func clean(text string, limit int) string {
	text = strings.ToValidUTF8(text[:min(len(text), limit)], "?")
	return strings.Map(func(r rune) rune {
		switch {
		case unicode.IsGraphic(r):
			return r
		case unicode.IsSpace(r):
			return ' '
		default:
			return -1
		}
	}, text)
}

// causedError is a public error whose cause, such as a context's error, stays
// visible to errors.Is.
type causedError struct{ public, cause error }

func (e causedError) Error() string   { return e.public.Error() }
func (e causedError) Unwrap() []error { return []error{e.public, e.cause} }

func linkError(method guestproto.Method, cause error) error {
	code := schemas.CodeUnavailable
	if errors.Is(cause, link.ErrTooLarge) {
		code = schemas.CodeTooLarge
	}
	return causedError{schemas.Errorf(code, "the guest did not answer %s: %v", method, cause), cause}
}

// badReply reports what is wrong with a reply, and returns nil if nothing is.
func badReply(method guestproto.Method, flaw error) error {
	if flaw == nil {
		return nil
	}
	return schemas.Errorf(schemas.CodeInternal, "the guest's reply to %s is malformed: %s", method, clean(flaw.Error(), maxMessage))
}
