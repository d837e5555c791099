package guestlink

import (
	"context"
	"errors"
	"math"
	"strings"

	"github.com/sandstate/sandstate/internal/guestproto"
)

const maxOwnerName = 256

// Stat describes a path. Here and below, names and paths come back as the
// guest has them, and may hold any bytes but NUL.
func (c *Client) Stat(ctx context.Context, req guestproto.StatRequest) (guestproto.FileInfo, error) {
	const method = guestproto.MethodStat
	var info guestproto.FileInfo
	if err := c.call(ctx, method, req, &info); err != nil {
		return guestproto.FileInfo{}, err
	}
	return info, badReply(method, vetFileInfo(&info))
}

// List returns one page of a folder. Names only rise, and a page that promises
// more is not empty, so that a loop over pages makes progress.
func (c *Client) List(ctx context.Context, req guestproto.ListRequest) (guestproto.Listing, error) {
	const method = guestproto.MethodList
	var page guestproto.Listing
	if err := c.callBulk(ctx, guestproto.MaxListedText, method, req, &page); err != nil {
		return guestproto.Listing{}, err
	}
	last, text := req.After, 0
	for i, entry := range page.Entries {
		name := entry.Name
		if name <= last || name == "." || name == ".." || strings.Contains(name, "/") {
			return guestproto.Listing{}, badReply(method, errors.New("a name is out of order, or no name at all"))
		}
		if err := vetFileInfo(&page.Entries[i]); err != nil {
			return guestproto.Listing{}, badReply(method, err)
		}
		last, text = name, text+entry.Text()
	}
	if n := len(page.Entries); n > req.Limit || page.More && n == 0 || text > guestproto.MaxListedText {
		return guestproto.Listing{}, badReply(method, errors.New("it is not of the size asked for"))
	}
	return page, nil
}

// Change changes a path, once for each req.Operation. The result is for events,
// so its paths are printable.
func (c *Client) Change(ctx context.Context, req guestproto.ChangeRequest) (guestproto.ChangeResult, error) {
	var res guestproto.ChangeResult
	err := c.call(ctx, guestproto.MethodChange, req, &res)
	return guestproto.ChangeResult{Path: clean(res.Path, maxPath), To: clean(res.To, maxPath)}, err
}

// vetFileInfo checks an entry's ranges, and cleans its owners' names.
func vetFileInfo(f *guestproto.FileInfo) error {
	f.User, f.Group = clean(f.User, maxOwnerName), clean(f.Group, maxOwnerName)
	switch {
	case f.Name == "" || max(len(f.Name), len(f.Target)) > maxPath || strings.Contains(f.Name+f.Target, "\x00"):
		return errors.New("a name or a link's target is not a path")
	case min(f.Mode, f.Size, f.UID, f.GID, f.ModNanos) < 0, f.Mode > math.MaxUint16, max(f.UID, f.GID) > math.MaxUint32, f.ModNanos >= 1e9:
		return errors.New("a mode, size, owner or time is out of range")
	}
	return nil
}
