package protocol

import "github.com/sandstate/sandstate/schemas"

var auditVerbs = []Verb{
	verb[schemas.Empty, schemas.AuditHead](schemas.KindAudit, schemas.VerbHead, false, "Have the namespace's events so far signed. The name is `trail`."),
	verb[schemas.AuditExportRequest, schemas.AuditPiece](schemas.KindAudit, schemas.VerbExport, false, "Read its events and their signatures as one file, in pieces."),
}
