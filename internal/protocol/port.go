package protocol

import (
	"cmp"
	"time"

	"github.com/sandstate/sandstate/schemas"
)

const (
	defaultPreviewTTL = schemas.Duration(24 * time.Hour)
	maxPreviewTTL     = 365 * defaultPreviewTTL
)

var portVerbs = []Verb{
	verb[schemas.ConnectRequest, schemas.Connection](schemas.KindSandbox, schemas.VerbConnect, false, "Open a TCP connection to a port of its localhost."),
	verb[schemas.SendRequest, schemas.SendReply](schemas.KindSandbox, schemas.VerbSend, false, "Write a piece to a connection."),
	verb[schemas.ReceiveRequest, schemas.ReceiveReply](schemas.KindSandbox, schemas.VerbReceive, false, "Read a piece from a connection."),
	verb[schemas.DisconnectRequest, schemas.Empty](schemas.KindSandbox, schemas.VerbDisconnect, false, "Close a connection."),
	verb[schemas.PreviewRequest, schemas.Preview](schemas.KindSandbox, schemas.VerbPreview, true, "Make an expiring link to one of its ports."),
	verb[schemas.Empty, schemas.PreviewList](schemas.KindSandbox, schemas.VerbPreviews, false, "List the links that are still good."),
	verb[schemas.PreviewRemoveRequest, schemas.Empty](schemas.KindSandbox, schemas.VerbRemovePreview, true, "Revoke a link, or all of them."),
}

func normalizePort(v any) error {
	switch r := v.(type) {
	case *schemas.ConnectRequest:
		if r.Preview == "" {
			return cmp.Or(checkTCPPort(r.Port), checkOptional("nonce", r.Nonce))
		} else if r.Port != 0 {
			return invalid("give port or preview, not both")
		}
		return cmp.Or(schemas.CheckName("preview", r.Preview), checkOptional("nonce", r.Nonce))
	case *schemas.SendRequest:
		return cmp.Or(checkConnection(r.ID), checkOffset(r.Offset), normalizePiece("data", &r.Data, &r.DataBase64))
	case *schemas.ReceiveRequest:
		return cmp.Or(checkConnection(r.ID), checkOffset(r.Offset))
	case *schemas.DisconnectRequest:
		return checkConnection(r.ID)
	case *schemas.PreviewRequest:
		return normalizePreview(r)
	case *schemas.PreviewRemoveRequest:
		if r.All == (r.ID != "") {
			return invalid("give the id of a preview, or all")
		}
		return checkOptional("preview", r.ID)
	}
	return nil
}

func normalizePreview(r *schemas.PreviewRequest) error {
	if r.TTL = cmp.Or(r.TTL, defaultPreviewTTL); r.TTL < 0 || r.TTL > maxPreviewTTL {
		return invalid("ttl must be positive, and at most 365d")
	}
	if r.Gateway != "" {
		base, err := ParseGateway(r.Gateway)
		if err != nil {
			return err
		}
		r.Gateway = base.String()
	}
	return checkTCPPort(r.Port)
}

func checkTCPPort(port int) error {
	if port < 1 || port > 65535 {
		return invalid("port must be from 1 to 65535")
	}
	return nil
}

func checkConnection(id string) error {
	if id == "" {
		return invalid("id must name a connection: connect gives one")
	}
	return schemas.CheckName("connection", id)
}
