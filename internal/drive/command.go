package drive

import (
	"cmp"
	"context"
	"errors"
	"syscall"

	"github.com/sandstate/sandstate/internal/content"
	"github.com/sandstate/sandstate/internal/guestproto"
	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/internal/table"
	"github.com/sandstate/sandstate/schemas"
)

var errOwnTarget = schemas.Errorf(schemas.CodeInvalid, "the link would replace the very file that it leads to")

// command is a request that names a path.
type command struct {
	*Drives
	ctx     context.Context
	address schemas.Address
	cause   table.Cause
	// path is the one that an error is about.
	path []byte
}

// Handle answers a request that has been normalised.
func (d *Drives) Handle(ctx context.Context, address schemas.Address, request any, cause table.Cause) (any, error) {
	c := &command{Drives: d, ctx: ctx, address: address, cause: cause}
	reply, err := c.run(request)
	return reply, explain(address, c.path, err)
}

func (c *command) run(request any) (any, error) {
	switch req := request.(type) {
	case *schemas.StatRequest:
		return c.read(req.Path, req.PathBase64, func(t tree) (any, error) { return t.stat(c.path, req.Follow) })
	case *schemas.ReadDirRequest:
		return c.read(req.Path, req.PathBase64, func(t tree) (any, error) { return t.readDir(c.path, req) })
	case *schemas.DriveReadRequest:
		return c.read(req.Path, req.PathBase64, func(t tree) (any, error) { return c.readFile(t, c.path, req) })
	case *schemas.DriveWriteRequest:
		c.path = protocol.Join(req.Path, req.PathBase64)
		return c.write(req)
	case *schemas.MkdirRequest:
		c.path = protocol.Join(req.Path, req.PathBase64)
		return c.change(schemas.VerbMkdir, req.Parents, func(e *edit) (*node, error) { return c.mkdir(e, req) })
	case *schemas.MovePathRequest:
		return c.change(schemas.VerbMovePath, false, func(e *edit) (*node, error) { return c.move(e, req) })
	case *schemas.RemovePathRequest:
		c.path = protocol.Join(req.Path, req.PathBase64)
		return c.remove(req.Recursive)
	case *schemas.ChmodRequest:
		c.path = protocol.Join(req.Path, req.PathBase64)
		op, err := c.change(schemas.VerbChmod, false, func(e *edit) (*node, error) {
			n, err := e.find(c.path, true)
			if err != nil {
				return nil, err
			}
			return n, e.set(n, guestproto.Attr{Mode: *req.Mode}, guestproto.SetMode)
		})
		op.Mode = req.Mode
		return op, err
	default:
		link := request.(*schemas.SymlinkRequest)
		c.path = protocol.Join(link.Path, link.PathBase64)
		return c.symlink(protocol.Join(link.Target, link.TargetBase64), link.Replace)
	}
}

func (c *command) read(text string, raw []byte, f func(tree) (any, error)) (any, error) {
	c.path = protocol.Join(text, raw)
	return table.Read(c.ctx, c.Tables, c.address, func(v *table.View) (any, error) { return f(tree{v, c.ctx}) })
}

// result is what a row remembers of a command.
type result struct {
	Path string `msgpack:"path"`
	To   string `msgpack:"to,omitempty"`
}

// change settles the command. With parents, it first makes the folders that the path lacks.
func (c *command) change(verb string, parents bool, decide func(*edit) (*node, error)) (schemas.FileOperation, error) {
	for {
		r, err := commit(c.ctx, c.Drives, c.address, c.cause, func(e *edit) (r result, err error) {
			n, err := decide(e)
			if r = (result{e.event.Path, e.event.To}); err == nil && r.Path == "" { // nothing had to change
				r.Path, err = e.path(n)
			}
			return r, err
		})
		if parents && errors.Is(err, syscall.ENOENT) {
			if err = c.makeParent(); err == nil {
				continue
			}
		}
		return schemas.FileOperation{Verb: verb, Path: r.Path, To: r.To}, err
	}
}

// makeParent makes the first folder that is missing on the way, if any is.
func (c *command) makeParent() error {
	_, err := commit(c.ctx, c.Drives, c.address, c.cause.Unkeyed(), func(e *edit) (n *node, _ error) {
		p, err := e.resolve(c.path, true)
		if errors.Is(err, syscall.ENOENT) {
			return e.make(p, guestproto.Attr{Mode: syscall.S_IFDIR | 0o755}, content.Content{})
		}
		return nil, err
	})
	return err
}

// make is the whole change that creates a node at a place.
func (e *edit) make(p place, like guestproto.Attr, c content.Content) (*node, error) {
	switch {
	case p.node != nil:
		return nil, syscall.EEXIST
	case p.slash && !like.IsDir():
		return nil, syscall.EISDIR
	}
	n, err := e.create(p.folder, p.name, like, c)
	if err != nil {
		return nil, err
	}
	return n, e.announce(schemas.EventFileCreated, n, "")
}

func (c *command) mkdir(e *edit, req *schemas.MkdirRequest) (*node, error) {
	p, err := e.resolve(c.path, req.Parents)
	if err != nil || (req.Parents && p.node != nil && p.node.IsDir()) {
		return p.node, err
	}
	return e.make(p, guestproto.Attr{Mode: syscall.S_IFDIR | req.Mode}, content.Content{})
}

func (c *command) symlink(target []byte, replace bool) (schemas.FileOperation, error) {
	op, err := c.change(schemas.VerbSymlink, false, func(e *edit) (*node, error) {
		p, err := e.resolve(c.path, false)
		if err == nil && replace && p.node != nil && !p.node.IsDir() {
			if p.node.IsFile() && e.leadsTo(p.folder, target, p.node) {
				return nil, errOwnTarget
			}
			err, p.node = e.discard(p.node), nil
		}
		if err != nil {
			return nil, err
		}
		return e.make(p, guestproto.Attr{Mode: syscall.S_IFLNK | 0o777, Target: target}, content.Content{})
	})
	op.To = printable(string(target))
	return op, err
}

// leadsTo reports whether a link in a folder would lead to n.
func (t tree) leadsTo(folder *node, target []byte, n *node) bool {
	found, err := t.follow(folder, target, true)
	return err == nil && found.node != nil && found.node.ID == n.ID
}

func (c *command) move(e *edit, req *schemas.MovePathRequest) (*node, error) {
	c.path = protocol.Join(req.Path, req.PathBase64)
	n, err := e.entry(c.path)
	if err != nil {
		return nil, err
	}
	c.path = protocol.Join(req.To, req.ToBase64)
	to, err := e.resolve(c.path, true)
	if err == nil && (req.Into || to.slash) && to.node != nil && to.node.IsDir() && to.node.ID != n.ID {
		to.folder, to.name = to.node, n.Name
		c.path = []byte(string(c.path) + "/" + string(n.Name))
	} else if to, err = e.resolve(c.path, false); err != nil {
		return nil, err
	}
	switch old, _ := e.child(cmp.Or(to.folder, n).ID, to.name); {
	case to.folder == nil:
		return nil, syscall.EBUSY
	case to.slash && to.node == nil && !n.IsDir():
		return nil, syscall.ENOTDIR
	case n.IsLink() && old != nil && old.IsFile() && req.Replace:
		if folder, err := e.node(n.Parent); err == nil && e.leadsTo(folder, n.Target, old) {
			return nil, errOwnTarget
		}
	}
	_, err = e.move(n, to.folder, to.name, req.Replace)
	return n, err
}

// remove takes a folder's entries one by one, the deepest first.
func (c *command) remove(recursive bool) (schemas.FileOperation, error) {
	for {
		op, err := c.change(schemas.VerbRemovePath, false, func(e *edit) (*node, error) {
			n, err := e.entry(c.path)
			if err != nil {
				return nil, err
			}
			return n, e.remove(n)
		})
		if !recursive || !errors.Is(err, syscall.ENOTEMPTY) {
			return op, err
		}
		id, err := table.Read(c.ctx, c.Tables, c.address, func(v *table.View) (uint64, error) {
			n, err := tree{v, c.ctx}.entry(c.path)
			return cmp.Or(n, &node{}).ID, err
		})
		if err == nil {
			err = c.empty(id)
		}
		if err != nil {
			return op, err
		}
	}
}

// empty removes what a folder holds. It passes over what others change meanwhile. It does
// not recurse, since a guest can nest folders deeper than a stack may grow.
func (c *command) empty(id uint64) error {
	type level struct {
		id uint64
		// at is the entry that is being removed, and left the rest of its page.
		at   guestproto.Entry
		left []guestproto.Entry
	}
	for levels := []*level{{id: id}}; ; {
		l := levels[len(levels)-1]
		if len(l.left) == 0 {
			page, err := refusal(table.Read(c.ctx, c.Tables, c.address, func(v *table.View) (guestproto.DriveReply, error) { return tree{v, c.ctx}.list(l.id, l.at.Name) }))
			if l.left = page.Entries; err != nil {
				return err
			}
		}
		if len(l.left) == 0 {
			if levels = levels[:len(levels)-1]; len(levels) == 0 {
				return nil
			}
			l = levels[len(levels)-1]
		} else if l.at, l.left = l.left[0], l.left[1:]; l.at.Mode == syscall.S_IFDIR {
			levels = append(levels, &level{id: l.at.ID})
			continue
		}
		call := guestproto.DriveCall{Op: guestproto.OpRemove, ID: l.id, Name: l.at.Name, Folder: l.at.Mode == syscall.S_IFDIR}
		if _, err := c.Apply(c.ctx, c.address, Change{Cause: c.cause.Unkeyed(), Call: call}); err != nil {
			return err
		}
	}
}
