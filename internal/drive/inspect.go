package drive

import (
	"syscall"
	"time"

	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/schemas"
)

func (t tree) stat(path []byte, follow bool) (schemas.FileEntry, error) {
	n, err := t.find(path, follow)
	if err != nil {
		return schemas.FileEntry{}, err
	}
	whole := n.Name
	for above := n; above.Parent != 0 && len(whole) <= maxShown; {
		if above, err = t.node(above.Parent); err != nil {
			return schemas.FileEntry{}, err
		}
		whole = []byte(string(above.Name) + "/" + string(whole))
	}
	if len(whole) == 0 {
		whole = []byte("/")
	}
	return n.describe(whole), nil
}

func (t tree) readDir(path []byte, req *schemas.ReadDirRequest) (schemas.FileList, error) {
	list := schemas.FileList{Entries: []schemas.FileEntry{}}
	folder, err := t.find(path, true)
	if err != nil {
		return list, err
	} else if !folder.IsDir() {
		return list, syscall.ENOTDIR
	}
	after, _ := protocol.NameAfter(req.After) // it has been normalised
	size := 0
	for e, err := range t.entries(folder.ID, []byte(after)) {
		var n *node
		if err == nil {
			n, err = t.node(e.ID)
		}
		if err != nil {
			return list, err
		}
		// At worst a byte is escaped in six, and given in base64 too.
		if size += 200 + 8*(len(e.Name)+len(n.Target)); len(list.Entries) == req.Limit || size > protocol.MaxBody {
			list.Next = protocol.AfterName(after)
			break
		}
		list.Entries, after = append(list.Entries, n.describe(e.Name)), string(e.Name)
	}
	return list, nil
}

func (d *Drives) readFile(t tree, path []byte, req *schemas.DriveReadRequest) (schemas.ReadReply, error) {
	n, err := t.find(path, true)
	if err != nil {
		return schemas.ReadReply{}, err
	}
	reply := schemas.ReadReply{Size: n.Size, Mode: n.Mode & 0o7777, ModifiedAt: time.Unix(0, n.Mtime).UTC(), Version: n.Version, Dir: n.IsDir()}
	c, err := t.content(n.ID, n.Version)
	if err != nil {
		return reply, err
	}
	data, err := d.Contents.Read(t.ctx, c, req.Offset, int64(req.Limit))
	if reply.More = req.Offset < n.Size-int64(len(data)); reply.More {
		data = protocol.TrimRune(data)
	}
	reply.Data, reply.DataBase64 = protocol.Split(data)
	reply.Next = req.Offset + int64(len(data))
	return reply, err
}
