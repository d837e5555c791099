package protocol

import "github.com/sandstate/sandstate/schemas"

var hostVerbs = []Verb{
	verb[schemas.Empty, schemas.HostList](schemas.KindHost, schemas.VerbList, false, "List the hosts."),
	operator(verb[schemas.Empty, schemas.Drain](schemas.KindHost, schemas.VerbDrain, true, "Move its sandboxes away, and place none there until it is undrained.")),
	operator(verb[schemas.Empty, schemas.Drain](schemas.KindHost, schemas.VerbUndrain, true, "Let it take sandboxes again.")),
}

func normalizeHost(v any) error {
	r, ok := v.(*schemas.MoveRequest)
	switch {
	case !ok:
		return nil
	case r.Host == "":
		return invalid(`move needs the host to go to, as in {"host":"b"}`)
	}
	return schemas.CheckName(schemas.KindHost, r.Host)
}
