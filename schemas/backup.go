package schemas

import "time"

// BackupName is the name of the aggregate, in each namespace, that reports restores.
const BackupName = "all"

// EventRestored says that the whole installation has gone back to a backup. Each namespace
// has one of the kind backup, and then each sandbox has its own.
const EventRestored = "restored"

// BackupEvent is the data of the events of the kind backup.
type BackupEvent struct {
	Backup  string    `json:"backup" jsonschema:"its id"`
	TakenAt time.Time `json:"taken_at" jsonschema:"later events are gone, and their sequences will be used again"`
}
