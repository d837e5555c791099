package protocol

import (
	"cmp"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/sandstate/sandstate/schemas"
)

const (
	defaultIdle = schemas.Idle(5 * time.Minute)
	// maxHold keeps a hold's end among the times that JSON can write.
	maxHold = schemas.Duration(366 * 24 * time.Hour)
)

// normalizePolicy is Normalize for set and hold.
func normalizePolicy(v any) error {
	switch r := v.(type) {
	case *schemas.SetRequest:
		return normalizeSet(r)
	case *schemas.HoldRequest:
		switch {
		case r.Release == (r.For != 0) || r.For < 0:
			return invalid(`give either a time to hold for, as in {"for":"30m"}, or {"release":true}`)
		case r.For > maxHold:
			return schemas.Errorf(schemas.CodeTooLarge, "a hold lasts at most 366 days: `set --idle never` keeps a sandbox awake for good")
		}
	}
	return nil
}

func normalizeSet(r *schemas.SetRequest) error {
	r.Memory, r.Disk = wholeMiB(r.Memory), wholeMiB(r.Disk)
	err := cmp.Or(
		checkShape(cmp.Or(r.CPUs, 1), cmp.Or(r.Memory, MinMemory), r.Disk),
		normalizeDurability(&r.Durability), normalizeTimers(&r.Idle, &r.Standby), normalizeEgress(&r.Egress),
		CheckEnv(r.Env), normalizeRemovals("variable", r.Env, &r.RemoveEnv),
		CheckLabels(r.Labels), normalizeRemovals("label", r.Labels, &r.RemoveLabels), normalizeSharedChanges(r))
	r.Env, r.Labels = nilIfEmpty(r.Env), nilIfEmpty(r.Labels)
	if err == nil && reflect.ValueOf(*r).IsZero() {
		return invalid("there is nothing to set: name a field, such as idle or egress")
	}
	return err
}

func nilIfEmpty(m map[string]string) map[string]string {
	if len(m) == 0 {
		return nil
	}
	return m
}

func normalizeRemovals(what string, added map[string]string, removed *[]string) error {
	for _, name := range *removed {
		if _, both := added[name]; both {
			return invalid("%s %.80q is both set and removed", what, name)
		} else if name == "" || strings.Contains(name, "=") {
			return invalid("%.80q cannot name a %s to remove: give the name alone", name, what)
		}
	}
	*removed = slices.Compact(slices.Sorted(slices.Values(*removed)))
	return nil
}

// CheckEnv checks the whole environment of one sandbox.
func CheckEnv(env map[string]string) error { return checkEnv(env, 0) }

func checkShape(cpus int, memory, disk schemas.Size) error {
	switch {
	case cpus < 1:
		return invalid("cpus must be at least 1")
	case memory < MinMemory:
		return invalid("memory must be at least %v: give a unit, as in 512m", schemas.Size(MinMemory))
	case disk > MaxDisk:
		return schemas.Errorf(schemas.CodeNoCapacity, "no host can hold a disk of %v: the most is %v", disk, schemas.Size(MaxDisk))
	}
	return nil
}

func normalizeDurability(d *schemas.Durability) error {
	*d = schemas.Durability(strings.ToLower(strings.TrimSpace(string(*d))))
	if *d != "" && *d != schemas.DurabilityStep && *d != schemas.DurabilityInterval {
		return invalid("durability must be step or interval, not %.40q", *d)
	}
	return nil
}

// normalizeTimers is for requests built in Go, which no parser has seen.
func normalizeTimers(idle *schemas.Idle, standby *schemas.Standby) error {
	*idle, *standby = max(*idle, schemas.IdleNever), max(*standby, schemas.StandbyForever)
	for _, d := range []time.Duration{time.Duration(*idle), time.Duration(*standby)} {
		if d > 0 && d < time.Second {
			return invalid("an idle or standby time must be at least 1s, not %v", d)
		}
	}
	return nil
}

// Canonical returns a normalized request as its digest has it. Digests are stored, and a
// retry may span an upgrade, so a field that a request gains is left out while it has its
// default.
func Canonical(request any) any {
	r, ok := request.(*schemas.CreateRequest)
	if !ok {
		return request
	}
	short := *r
	clearIf(&short.Idle, defaultIdle)
	clearIf(&short.Standby, schemas.StandbyForever)
	clearIf(&short.Egress, schemas.EgressOpen)
	return &short
}

func clearIf[T comparable](field *T, usual T) {
	if *field == usual {
		*field = *new(T)
	}
}
