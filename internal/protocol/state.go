package protocol

import (
	"cmp"
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/sandstate/sandstate/schemas"
)

// The limits on checkpoints, forks and volumes.
const (
	MaxVolumes   = 8
	MinVolume    = 16 << 20
	MaxChildren  = 64
	MaxComment   = 256
	maxMountPath = 255
)

// generated matches the names that automatic checkpoints get.
var generated = regexp.MustCompile(`^(` + schemas.CheckpointAuto + `|` + schemas.CheckpointUndo + `|` + schemas.CheckpointRecalled + `)-\d+$`)

// normalizeState is Normalize for the requests about checkpoints, forks, volumes
// and images.
func normalizeState(v any) error {
	switch r := v.(type) {
	case *schemas.PageRequest:
		return normalizeLimit(&r.Limit, MaxPage)
	case *schemas.CheckpointRequest:
		return normalizeCheckpoint(r)
	case *schemas.CheckpointRemoveRequest:
		return checkNamed("checkpoint", r.Checkpoint)
	case *schemas.RollbackRequest:
		return cmp.Or(normalizeRewind(&r.Volumes), checkNamed("checkpoint", r.Checkpoint))
	case *schemas.RecallRequest:
		return cmp.Or(normalizeRewind(&r.Volumes), checkNamed(schemas.KindStore, r.Store), checkKey(r.Key))
	case *schemas.DiffRequest:
		return checkNamed("checkpoint", r.Checkpoint)
	case *schemas.VerifyRequest:
		return checkOptional("checkpoint", r.Checkpoint)
	case *schemas.ForkRequest:
		return checkFork(r)
	case *schemas.CommitRequest:
		return cmp.Or(checkNamed(schemas.KindSandbox, r.Sandbox), checkOptional("checkpoint", r.At))
	case *schemas.Mount:
		return normalizeMount(r)
	case *schemas.DetachRequest:
		return checkNamed(schemas.KindVolume, r.Volume)
	case *schemas.VolumeRequest:
		switch {
		case r.Size != 0 && r.Size < MinVolume:
			return invalid("a volume must be at least %v: give a unit, as in 10G", schemas.Size(MinVolume))
		case r.Size > MaxDisk:
			return schemas.Errorf(schemas.CodeTooLarge, "a volume of %v is over the limit of %v", r.Size, schemas.Size(MaxDisk))
		}
		r.Size = wholeMiB(r.Size)
	}
	return nil
}

func normalizeRewind(volumes *string) error {
	*volumes = cmp.Or(strings.ToLower(strings.TrimSpace(*volumes)), schemas.VolumesKeep)
	if *volumes != schemas.VolumesKeep && *volumes != schemas.VolumesRewind {
		return invalid("volumes must be keep or rewind, not %.40q", *volumes)
	}
	return nil
}

// checkNamed checks a field that must name something.
func checkNamed(field, name string) error {
	if name == "" {
		return invalid("%s is missing", field)
	}
	return schemas.CheckName(field, name)
}

func checkOptional(what, name string) error {
	if name == "" {
		return nil
	}
	return schemas.CheckName(what, name)
}

func normalizeCheckpoint(r *schemas.CheckpointRequest) error {
	r.Comment = strings.TrimSpace(r.Comment)
	switch {
	case generated.MatchString(r.Name):
		return invalid("names like %.80q are kept for automatic checkpoints", r.Name)
	case strings.ContainsFunc(r.Comment, func(r rune) bool { return unicode.IsControl(r) && r != '\t' }):
		return invalid("a comment is one line, with no control characters")
	}
	return cmp.Or(checkOptional("checkpoint", r.Name), tooLarge("bytes in the comment", len(r.Comment), MaxComment))
}

func checkFork(r *schemas.ForkRequest) error {
	if len(r.Names) == 0 {
		return invalid(`names must list the children, as in {"names":["a","b"]}`)
	}
	if err := cmp.Or(tooLarge("children in one fork", len(r.Names), MaxChildren), tooLarge("hosts", len(r.Hosts), MaxChildren)); err != nil {
		return err
	}
	for i, name := range r.Names {
		if err := schemas.CheckName(schemas.KindSandbox, name); err != nil {
			return err
		}
		if slices.Contains(r.Names[:i], name) {
			return invalid("the name %q is given twice", name)
		}
	}
	for _, host := range r.Hosts {
		if err := schemas.CheckName(schemas.KindHost, host); err != nil {
			return err
		}
	}
	return cmp.Or(checkOptional("checkpoint", r.At), CheckLabels(r.Labels))
}

func normalizeMounts(mounts []schemas.Mount) error {
	if err := tooLarge("volumes in one sandbox", len(mounts), MaxVolumes); err != nil {
		return err
	}
	for i := range mounts {
		if err := normalizeMount(&mounts[i]); err != nil {
			return err
		}
		for _, other := range mounts[:i] {
			if other.Volume == mounts[i].Volume {
				return invalid("volume %q is given twice", other.Volume)
			} else if other.Path == mounts[i].Path {
				return invalid("two volumes are given the path %q", other.Path)
			}
		}
	}
	return nil
}

func normalizeMount(m *schemas.Mount) error {
	return normalizeMountPoint(schemas.KindVolume, m.Volume, &m.Path)
}

func normalizeMountPoint(kind, name string, at *string) error {
	if err := cmp.Or(checkNamed(kind, name), tooLarge("bytes in a "+kind+"'s path", len(*at), maxMountPath)); err != nil {
		return err
	}
	if !path.IsAbs(*at) || strings.ContainsFunc(*at, unicode.IsControl) {
		return invalid("%s %q needs an absolute path with no control characters, such as /data, not %q", kind, name, *at)
	}
	*at = path.Clean(*at)
	top, _, _ := strings.Cut((*at)[1:], "/")
	if slices.Contains([]string{"", "dev", "proc", "sys"}, top) || *at == "/run" || strings.HasPrefix(*at+"/", "/run/sandstate/") {
		return invalid("a %s cannot go at %q, which the guest needs for itself", kind, *at)
	}
	return nil
}
