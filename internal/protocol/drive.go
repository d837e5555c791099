package protocol

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/sandstate/sandstate/internal/guestproto"
	"github.com/sandstate/sandstate/schemas"
)

var driveVerbs = []Verb{
	verb[schemas.Empty, schemas.Drive](schemas.KindDrive, schemas.VerbCreate, true, "Create an empty drive."),
	verb[schemas.Empty, schemas.Drive](schemas.KindDrive, schemas.VerbInfo, false, "Read its state from the log."),
	verb[schemas.PageRequest, schemas.DriveList](schemas.KindDrive, schemas.VerbList, false, "List a namespace's drives, in pages."),
	verb[schemas.EventsRequest, schemas.EventList](schemas.KindDrive, schemas.VerbEvents, false, "Read its events as they are stored, in pages."),
	verb[schemas.DriveWriteRequest, schemas.WriteReply](schemas.KindDrive, schemas.VerbWrite, true, "Write a file, in pieces."),
	verb[schemas.DriveReadRequest, schemas.ReadReply](schemas.KindDrive, schemas.VerbRead, false, "Read a file, in pieces."),
	verb[schemas.StatRequest, schemas.FileEntry](schemas.KindDrive, schemas.VerbStat, false, "Describe a path."),
	verb[schemas.ReadDirRequest, schemas.FileList](schemas.KindDrive, schemas.VerbReadDir, false, "List a folder, in pages."),
	verb[schemas.MkdirRequest, schemas.FileOperation](schemas.KindDrive, schemas.VerbMkdir, true, "Make a folder."),
	verb[schemas.MovePathRequest, schemas.FileOperation](schemas.KindDrive, schemas.VerbMovePath, true, "Move a file or folder."),
	verb[schemas.RemovePathRequest, schemas.FileOperation](schemas.KindDrive, schemas.VerbRemovePath, true, "Remove a file, a link or a folder."),
	verb[schemas.ChmodRequest, schemas.FileOperation](schemas.KindDrive, schemas.VerbChmod, true, "Set a path's permission bits."),
	verb[schemas.SymlinkRequest, schemas.FileOperation](schemas.KindDrive, schemas.VerbSymlink, true, "Make a symbolic link."),
	verb[schemas.Empty, schemas.Drive](schemas.KindDrive, schemas.VerbRemove, true, "Delete the drive, with all its files."),
	verb[schemas.Empty, schemas.Drive](schemas.KindDrive, schemas.VerbRepair, true, "Check its log and its index, and get past any damage."),
}

// normalizeDrive is Normalize for the requests that only drives take.
func normalizeDrive(v any) error {
	switch r := v.(type) {
	case *schemas.DriveWriteRequest:
		if r.ModifiedAt = r.ModifiedAt.UTC(); !r.ModifiedAt.IsZero() && !time.Unix(0, r.ModifiedAt.UnixNano()).Equal(r.ModifiedAt) {
			return invalid("modified_at must lie between the years 1678 and 2262")
		}
		return cmp.Or(normalizePath("path", &r.Path, &r.PathBase64), checkPermissions(&r.Mode), checkOffset(r.Offset),
			checkTransfer(r.Transfer, r.More || r.Offset > 0), normalizePiece("data", &r.Data, &r.DataBase64),
			CheckSize("a file on a drive", min(r.Offset, guestproto.MaxFile+1)+int64(len(r.DataBase64)), guestproto.MaxFile))
	case *schemas.DriveReadRequest:
		return cmp.Or(normalizePath("path", &r.Path, &r.PathBase64), checkOffset(r.Offset), normalizeLimit(&r.Limit, schemas.MaxPiece))
	}
	return nil
}

// normalizeDrives checks the drives that one sandbox mounts, beside its volumes.
func normalizeDrives(drives []schemas.DriveMount, volumes []schemas.Mount) error {
	if err := tooLarge("drives in one sandbox", len(drives), guestproto.MaxDrives); err != nil {
		return err
	}
	within := func(path, folder string) bool { return strings.HasPrefix(path+"/", folder+"/") }
	for i := range drives {
		d := &drives[i]
		if err := normalizeMountPoint(schemas.KindDrive, d.Drive, &d.Path); err != nil {
			return err
		}
		for _, other := range drives[:i] {
			if other.Drive == d.Drive {
				return invalid("drive %q is given twice", d.Drive)
			} else if within(d.Path, other.Path) || within(other.Path, d.Path) {
				return invalid("drives %q and %q cannot go at %q and %q, since one would hide the other", other.Drive, d.Drive, other.Path, d.Path)
			}
		}
		for _, v := range volumes {
			if within(v.Path, d.Path) {
				return invalid("drive %q at %q would hide volume %q", d.Drive, d.Path, v.Volume)
			}
		}
	}
	return nil
}

// CheckShared checks all the drives and stores of one sandbox, beside any more volumes.
func CheckShared(spec schemas.Spec, more ...schemas.Mount) error {
	for _, v := range spec.Volumes {
		more = append(more, v.Mount)
	}
	return cmp.Or(normalizeDrives(slices.Clone(spec.Drives), more), normalizeStores(&spec.Stores))
}

// normalizeSharedChanges is the part of a set that is about drives and stores.
func normalizeSharedChanges(r *schemas.SetRequest) error {
	drives, stores := map[string]string{}, map[string]string{}
	for _, d := range r.Drives {
		drives[d.Drive] = d.Path
	}
	for _, name := range r.Stores {
		stores[name] = ""
	}
	if len(r.Drives) == 0 {
		r.Drives = nil
	}
	return cmp.Or(normalizeDrives(r.Drives, nil), normalizeRemovals(schemas.KindDrive, drives, &r.RemoveDrives),
		normalizeStores(&r.Stores), normalizeRemovals(schemas.KindStore, stores, &r.RemoveStores))
}
