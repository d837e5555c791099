// Package flagtype reads flag values as people type them.
//
// On the wire and in configurations zero means the default, so these flags
// refuse it: nobody who types 0 means that.
package flagtype

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/sandstate/sandstate/schemas"
)

type value[T comparable] struct {
	into  *T
	name  string
	parse func(string) (T, error)
}

func (v value[T]) Type() string { return v.name }

func (v value[T]) String() string {
	var zero T
	if *v.into == zero {
		return ""
	}
	return fmt.Sprint(*v.into)
}

func (v value[T]) Set(text string) error {
	parsed, err := v.parse(strings.TrimSpace(text))
	if err == nil {
		*v.into = parsed
	}
	return err
}

func positive[T ~int | ~int64](parse func(string) (T, error)) func(string) (T, error) {
	return func(text string) (T, error) {
		n, err := parse(text)
		if err == nil && n <= 0 {
			err = errors.New("it must be more than zero")
		}
		return n, err
	}
}

// Size is a flag that takes what [schemas.ParseSize] does.
func Size(into *schemas.Size) pflag.Value {
	return value[schemas.Size]{into, "SIZE", positive(schemas.ParseSize)}
}

// Duration is a flag that takes what [schemas.ParseDuration] does.
func Duration[T ~int64](into *T) pflag.Value {
	return value[T]{into, "DURATION", positive(func(text string) (T, error) {
		d, err := schemas.ParseDuration(text)
		return T(d), err
	})}
}

// Count is a flag for a whole number from least on. Leading zeros, which
// events' sequences have, do not make it octal.
func Count[T int | uint64](into *T, least T) pflag.Value {
	return value[T]{into, "N", func(text string) (T, error) {
		n, err := strconv.Atoi(text)
		if err != nil || n < int(least) {
			return 0, fmt.Errorf("it must be a whole number, at least %d", least)
		}
		return T(n), nil
	}}
}

// Choice is a flag for one of some words, in any case.
func Choice[T ~string](into *T, words ...string) pflag.Value {
	return value[T]{into, strings.Join(words, "|"), func(text string) (T, error) {
		if text = strings.ToLower(text); !slices.Contains(words, text) {
			return "", fmt.Errorf("it must be one of %s", strings.Join(words, ", "))
		}
		return T(text), nil
	}}
}

// Name is a flag for the name of a thing of some kind. It refuses the empty
// name, which is more often an unset shell variable than a wish for the default.
func Name(into *string, kind string) pflag.Value {
	return value[string]{into, strings.ToUpper(kind), func(text string) (string, error) {
		return text, schemas.CheckName(kind, text)
	}}
}

// Words splits a repeated flag's values at commas and spaces.
func Words(values []string) []string {
	return strings.Fields(strings.ReplaceAll(strings.Join(values, " "), ",", " "))
}

// Mounts reads VOLUME:PATH pairs.
func Mounts(pairs []string) (mounts []schemas.Mount, err error) {
	for _, pair := range pairs {
		var m schemas.Mount
		if m.Volume, m.Path, err = Place(pair, "VOLUME"); err != nil {
			return nil, err
		}
		mounts = append(mounts, m)
	}
	return mounts, nil
}

// Drives reads DRIVE:PATH pairs.
func Drives(pairs []string) (drives []schemas.DriveMount, err error) {
	for _, pair := range pairs {
		var d schemas.DriveMount
		if d.Drive, d.Path, err = Place(pair, "DRIVE"); err != nil {
			return nil, err
		}
		drives = append(drives, d)
	}
	return drives, nil
}

// Place reads NAME:PATH, which says where a volume or a drive goes; what is the word for
// NAME in errors. Of Docker's options it takes :rw, and it keeps the others from
// becoming part of the path.
func Place(text, what string) (name, path string, err error) {
	name, path, _ = strings.Cut(strings.TrimSuffix(strings.TrimSpace(text), ":rw"), ":")
	name, path = strings.TrimSpace(name), strings.TrimSpace(path)
	advice := "write it as " + what + ":/path"
	switch {
	case name == "" || path == "":
	case strings.ContainsAny(name[:1], "/.~"):
		advice += "; a folder of this machine cannot be mounted, but `sandstate cp` copies one in"
	case strings.HasSuffix(path, ":ro"):
		advice = "a volume or a drive cannot be mounted read-only"
	case strings.Contains(path, ":"):
		advice += ", one at a time and with no other colon"
	default:
		return name, path, nil
	}
	return "", "", schemas.Errorf(schemas.CodeInvalid, "bad mount %.80q: %s", text, advice)
}

// Labels reads K=V pairs. A comma is part of a value.
func Labels(pairs []string) (map[string]string, error) {
	labels := map[string]string{}
	for _, pair := range pairs {
		key, value, ok := strings.Cut(pair, "=")
		if !ok || key == "" {
			return nil, schemas.Errorf(schemas.CodeInvalid, "bad --label %.80q: write it as KEY=VALUE", pair)
		}
		if old, seen := labels[key]; seen && old != value {
			return nil, schemas.Errorf(schemas.CodeInvalid, "--label %.80q is given twice, with different values", key)
		}
		labels[key] = value
	}
	return labels, nil
}

// Env reads K=V pairs, and takes the value of a bare K from the environment.
// The last of a name wins. Its errors never show a value.
func Env(pairs []string) (map[string]string, error) {
	env := map[string]string{}
	for _, pair := range pairs {
		name, value, ok := strings.Cut(pair, "=")
		if name == "" {
			return nil, schemas.Errorf(schemas.CodeInvalid, "--env needs a name: write it as NAME=VALUE, or NAME to pass on this shell's value")
		}
		if !ok {
			if value, ok = os.LookupEnv(name); !ok {
				return nil, schemas.Errorf(schemas.CodeInvalid, "--env %.80q: no such variable is exported here, so write it as NAME=VALUE", name)
			}
		}
		env[name] = value
	}
	return env, nil
}
