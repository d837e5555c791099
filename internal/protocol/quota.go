package protocol

import "github.com/sandstate/sandstate/schemas"

var quotaVerbs = []Verb{
	verb[schemas.Empty, schemas.Quota](schemas.KindQuota, schemas.VerbList, false, "Read the namespace's limits, and what it uses."),
	operator(verb[schemas.QuotaRequest, schemas.Quota](schemas.KindQuota, schemas.VerbSet, true, "Change the limits of the namespace that has this name.")),
}

func normalizeQuota(v any) error {
	r, ok := v.(*schemas.QuotaRequest)
	switch {
	case !ok:
		return nil
	case *r == schemas.QuotaRequest{}:
		return invalid("nothing to set: give sandboxes, memory or stored")
	case r.Sandboxes != nil && *r.Sandboxes < 0, r.Memory != nil && *r.Memory < 0, r.Stored != nil && *r.Stored < 0:
		return invalid("a limit cannot be negative: 0 lifts it")
	}
	return nil
}
