package service

import (
	"cmp"
	"context"
	"time"

	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/internal/record"
	"github.com/sandstate/sandstate/internal/tag"
	"github.com/sandstate/sandstate/schemas"
)

// gatewayPatience is how long a preview waits to learn a gateway's URL.
const gatewayPatience = 2 * time.Second

func (a *attempt) createPreview(ctx context.Context) (any, error) {
	req, s, token := a.request.(*schemas.PreviewRequest), a.State, protocol.NewToken(a.address)
	change, err := s.CreatePreview(protocol.PreviewID(token), req.Port, time.Now(), time.Duration(req.TTL))
	if err = cmp.Or(s.CheckExists(a.address.Name), err); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, tag.NextPatience)
	defer cancel()
	// The token is stored only so that a retry gets the same link.
	cause := a.cause()
	if cause.Key.Record, err = record.PutRequest(ctx, a.Store, tag.Next(a.address, a.Sequence()), record.Request{Digest: a.digest, Token: token}); err != nil {
		return nil, again(err)
	}
	if err := a.append(ctx, cause, change); err != nil {
		return nil, err
	}
	return a.previewLink(ctx, change.Data, token), nil
}

func (a *attempt) previewOutcome(ctx context.Context, d schemas.SandboxEvent) (any, error) {
	if d.UID != a.State.UID || !a.State.Exists() {
		return nil, schemas.Errorf(schemas.CodeNotFound, "the sandbox that this key's preview was for has been deleted")
	}
	if d.Preview == nil || d.Key == nil {
		return nil, schemas.Errorf(schemas.CodeCorrupt, "the event that made the preview does not describe it")
	}
	request, err := record.GetRequest(ctx, a.Store, d.Key.Record)
	if err != nil {
		return nil, err
	}
	return a.previewLink(ctx, d, request.Token), nil
}

func (a *attempt) describePreview(link schemas.PreviewEvent) schemas.Preview {
	return schemas.Preview{PreviewEvent: link, Subdomain: protocol.Subdomain(a.address.Name, a.State.UID, link.Port)}
}

// previewLink asks the gateways itself, so that a caller needs no rights beyond commands.
func (a *attempt) previewLink(ctx context.Context, d schemas.SandboxEvent, token string) schemas.Preview {
	p, gateway := a.describePreview(*d.Preview), a.request.(*schemas.PreviewRequest).Gateway
	p.Token = token
	if gateway == "" {
		ctx, cancel := context.WithTimeout(ctx, gatewayPatience)
		defer cancel()
		if reply, err := a.conn.RequestWithContext(ctx, protocol.GatewaySubject, nil); err == nil {
			gateway = string(reply.Data)
		}
	}
	if base, err := protocol.ParseGateway(gateway); err == nil {
		p.URL = protocol.PreviewLink(base, p)
	}
	return p
}

func (a *attempt) listPreviews(context.Context) (any, error) {
	list := schemas.PreviewList{Previews: []schemas.Preview{}}
	for _, link := range a.State.Previews.Live(time.Now()) {
		list.Previews = append(list.Previews, a.describePreview(link))
	}
	return list, a.State.CheckExists(a.address.Name)
}

func (a *attempt) revokePreview(ctx context.Context) (any, error) {
	req, s := a.request.(*schemas.PreviewRemoveRequest), a.State
	if err := s.CheckExists(a.address.Name); err != nil || (req.All && len(s.Previews) == 0) {
		return schemas.Empty{}, err
	}
	if req.All {
		return schemas.Empty{}, a.append(ctx, a.cause(), s.RevokePreview(nil))
	}
	link, err := s.Previews.Find(req.ID, time.Now())
	if err != nil {
		return nil, err
	}
	return schemas.Empty{}, a.append(ctx, a.cause(), s.RevokePreview(&link))
}
