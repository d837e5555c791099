// Package storecli is the commands on a store's keys, which are the same outside a
// sandbox and inside one.
package storecli

import (
	"context"
	"io"
	"iter"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/sandstate/sandstate/internal/storecall"
	"github.com/sandstate/sandstate/schemas"
)

// Command is one of them. The first argument of each is the store's name.
type Command struct {
	Name string
	// Args names the arguments, with those that are optional in brackets.
	Args          []string
	Aliases       []string
	Short, Sample string
	// Changes says that it takes an idempotency key.
	Changes bool
	// Prepare adds its flags, and returns what runs it on the arguments after the first.
	Prepare func(*pflag.FlagSet) func(context.Context, Env, []string) error
}

// Store is a [storecall.Store], or the Go client's.
type Store interface {
	Write(ctx context.Context, verb, key string, req schemas.StoreAppendRequest) (schemas.StoreEntry, error)
	Delete(ctx context.Context, key string, req schemas.StoreDeleteRequest) (schemas.StoreEntry, error)
	Get(context.Context, schemas.StoreGetRequest) (schemas.StoreEntry, error)
	Range(context.Context, schemas.StoreRangeRequest) iter.Seq2[schemas.StoreEntry, error]
	Keys(context.Context, schemas.StoreKeysRequest) iter.Seq2[schemas.StoreEntry, error]
	History(context.Context, schemas.StoreHistoryRequest) iter.Seq2[schemas.StoreEntry, error]
}

// Env is what a command works with.
type Env struct {
	Store Store
	// Key is the idempotency key, if one was given.
	Key    string
	Stdin  io.Reader
	Stdout io.Writer
	// Terminal says that Stdout is one, so that values must not pass for its commands.
	Terminal bool
	// JSON, if set, prints the wire JSON instead of anything else.
	JSON func(any) error
}

// Commands lists them all.
var Commands = []Command{
	{"put", []string{"STORE", "KEY", "VALUE"}, []string{"set"}, "Write a key's value; a dash reads it from stdin", "put notes plan 'fix the build' --ttl 7d", true, writing(schemas.VerbPut)},
	{"append", []string{"STORE", "KEY", "VALUE"}, []string{"push"}, "Add an item to a key's list; a dash reads it from stdin", "append notes chat 'user: hello'", true, writing(schemas.VerbAppend)},
	{"get", []string{"STORE", "KEY"}, []string{"range"}, "Print a key's value, or its list with an item a line", "get notes chat --from -10", false, get},
	{"ls", []string{"STORE", "[PREFIX]"}, []string{"list", "keys"}, "List the keys, or those with a prefix", "ls notes users/", false, list},
	{"history", []string{"STORE", "KEY"}, nil, "Show a key's last 64 versions, newest first", "history notes plan", false, history},
	{"delete", []string{"STORE", "KEY"}, []string{"del"}, "Delete a key", "delete notes plan --purge", true, remove},
}

// number adds a flag for a whole number, which stays nil unless it is given. Leading
// zeros, which events' sequences have, do not make it octal.
func number[T int64 | uint64](f *pflag.FlagSet, into **T, name, help string) {
	f.Func(name, help, func(text string) error {
		n, err := strconv.ParseInt(strings.TrimSpace(text), 10, 64)
		if *into = new(T(n)); err != nil || (n < 0 && **into > 0) {
			return schemas.Errorf(schemas.CodeInvalid, "it must be a whole number")
		}
		return nil
	})
}

func writing(verb string) func(*pflag.FlagSet) func(context.Context, Env, []string) error {
	return func(f *pflag.FlagSet) func(context.Context, Env, []string) error {
		var req schemas.StoreAppendRequest
		number(f, &req.IfRevision, "if-revision", "only if the key has revision `N`; 0 means that it does not exist")
		f.Func("ttl", "the key expires after this `DURATION`", func(text string) (err error) {
			if req.TTL, err = schemas.ParseDuration(text); err == nil && req.TTL == 0 {
				err = schemas.Errorf(schemas.CodeInvalid, "it must be more than zero")
			}
			return err
		})
		return func(ctx context.Context, env Env, args []string) (err error) {
			if req.Key, req.ValueBase64 = args[0], []byte(args[1]); args[1] == "-" {
				if req.ValueBase64, err = io.ReadAll(io.LimitReader(env.Stdin, storecall.MaxValue+1)); err != nil {
					return err
				}
			}
			return env.changed(env.Store.Write(ctx, verb, env.Key, req))
		}
	}
}

func remove(f *pflag.FlagSet) func(context.Context, Env, []string) error {
	var req schemas.StoreDeleteRequest
	number(f, &req.IfRevision, "if-revision", "only if the key has revision `N`")
	f.BoolVar(&req.Purge, "purge", false, "drop its history too")
	return func(ctx context.Context, env Env, args []string) error {
		req.Key = args[0]
		return env.changed(env.Store.Delete(ctx, env.Key, req))
	}
}

func get(f *pflag.FlagSet) func(context.Context, Env, []string) error {
	var revision *uint64
	var index, from, to *int64
	number(f, &revision, "revision", "the version with revision `N`, from its history")
	number(f, &index, "index", "only item `N` of a list, from 0; -1 is the last")
	number(f, &from, "from", "the items of a list from `N` on; below 0 it counts from the end")
	number(f, &to, "to", "the items of a list before `N`")
	return func(ctx context.Context, env Env, args []string) error {
		req, span := schemas.StoreGetRequest{Key: args[0], Index: index}, schemas.StoreRangeRequest{Key: args[0], To: to}
		switch ranged := from != nil || to != nil; {
		case ranged && (revision != nil || index != nil):
			return schemas.Errorf(schemas.CodeInvalid, "--from and --to go with neither --revision nor --index")
		case from != nil:
			span.From = *from
		case revision != nil:
			req.Revision = *revision
		}
		if from == nil && to == nil {
			switch e, err := env.Store.Get(ctx, req); {
			case err != nil:
				return err
			case e.Type == schemas.EntryDeleted, e.Type == schemas.EntryList && revision != nil:
				return schemas.Errorf(schemas.CodeNotFound, "revision %d of key %.200q has no value: its type is %s", e.Revision, e.Key, e.Type)
			case e.Type != schemas.EntryList:
				return env.value(e, "")
			}
		}
		return each(env.Store.Range(ctx, span), func(e schemas.StoreEntry) error { return env.value(e, "\n") })
	}
}

func list(f *pflag.FlagSet) func(context.Context, Env, []string) error {
	var req schemas.StoreKeysRequest
	f.StringVar(&req.Prefix, "prefix", "", "instead of the argument `PREFIX`")
	f.BoolVar(&req.Values, "values", false, "show the values too")
	return func(ctx context.Context, env Env, args []string) error {
		if len(args) > 0 {
			req.Prefix = args[0]
		}
		return env.rows(env.Store.Keys(ctx, req), "KEY", func(e schemas.StoreEntry) string {
			if req.Values && e.Type == schemas.EntryValue {
				return Visible(e.Key, "") + " = " + glimpse(e)
			}
			return Visible(e.Key, "")
		})
	}
}

func history(*pflag.FlagSet) func(context.Context, Env, []string) error {
	return func(ctx context.Context, env Env, args []string) error {
		return env.rows(env.Store.History(ctx, schemas.StoreHistoryRequest{Key: args[0]}), "BY, AND VALUE", func(e schemas.StoreEntry) string {
			return strings.TrimSpace(author(e) + "  " + glimpse(e))
		})
	}
}

func each(entries iter.Seq2[schemas.StoreEntry, error], do func(schemas.StoreEntry) error) error {
	for e, err := range entries {
		if err == nil {
			err = do(e)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func stamp(t time.Time) string { return t.Local().Format(time.DateTime) }
