package objectstore

import (
	"bufio"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"io"

	"github.com/sandstate/sandstate/objectstore/internal/bucket"
	"github.com/sandstate/sandstate/objectstore/internal/format"
	"github.com/sandstate/sandstate/schemas"
)

// maxChunk is what one message of NATS can hold.
const maxChunk = 1 << 20

// Dump writes an object as it is stored, checked against its id: the owner tag, the root,
// the parts and the frames, each after its length. In that order each vouches for the next.
func (s *Store) Dump(ctx context.Context, id string, w io.Writer) error {
	ctx, cancel := s.whileOpen(ctx)
	defer cancel()
	o, r, err := s.fetchObject(ctx, id, "")
	if err != nil {
		return err
	}
	stat, err := s.Stat(ctx, id)
	if schemas.CodeOf(err) == schemas.CodeNotFound {
		return corrupt(id, "it was erased while it was read")
	} else if err != nil {
		return err
	}
	if err := writeChunks(w, append([][]byte{[]byte(stat.Owner), r.Root}, r.Parts...)); err != nil || o.root.Kind != format.KindLayer {
		return err
	}
	l, err := newLayer(o, r)
	for first := 0; err == nil && first < len(l.seqs); first += parallelReads {
		frames := make([][]byte, min(parallelReads, len(l.seqs)-first))
		err = inParallel(ctx, len(frames), func(ctx context.Context, i int) error {
			n := first + i
			chunk, err := s.fetchChunk(ctx, o, int64(n), l.seqs[n], l.index.Frames[n].Hash)
			frames[i] = chunk.Data
			return err
		})
		if err == nil {
			err = writeChunks(w, frames)
		}
	}
	return err
}

func writeChunks(w io.Writer, chunks [][]byte) error {
	for _, chunk := range chunks {
		if _, err := w.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(chunk))), chunk...)); err != nil {
			return err
		}
	}
	return nil
}

// dump reads what [Store.Dump] wrote.
type dump struct {
	id string
	r  *bufio.Reader
}

func (d dump) next() ([]byte, error) {
	var size uint32
	err := binary.Read(d.r, binary.BigEndian, &size)
	if size > maxChunk {
		return nil, corrupt(d.id, "its dump has a chunk of %d bytes", size)
	}
	chunk := make([]byte, size)
	if err == nil {
		_, err = io.ReadFull(d.r, chunk)
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, corrupt(d.id, "its dump is cut short")
	}
	return chunk, err
}

// index reads all but the frames.
func (d dump) index() (owner string, o *object, r *record, frames []format.Frame, err error) {
	tag, err := d.next()
	if r = new(record); err == nil {
		r.Root, err = d.next()
	}
	if err == nil {
		o, err = newObject(d.id, r.Root, bucket.Place{})
	}
	for err == nil && len(r.Parts) < format.PartCount(o.root.Size) {
		var part []byte
		part, err = d.next()
		r.Parts = append(r.Parts, part)
	}
	switch {
	case err != nil:
		return "", nil, nil, nil, err
	case !o.intact(r.Parts):
		return "", nil, nil, nil, corrupt(d.id, "a part does not match its hash")
	case o.root.Kind != format.KindLayer:
		return string(tag), o, r, nil, nil
	}
	l, err := newLayer(o, r)
	if err != nil {
		return "", nil, nil, nil, err
	}
	return string(tag), o, r, l.index.Frames, nil
}

// Load stores an object that [Store.Dump] wrote, under the same id, unless the store has
// it. A dump that does not match the id is CodeCorrupt, and leaves nothing.
func (s *Store) Load(ctx context.Context, id string, from io.ReadSeeker) error {
	if _, err := s.Stat(ctx, id); schemas.CodeOf(err) != schemas.CodeNotFound {
		return err
	}
	d := dump{id, bufio.NewReader(from)}
	owner, o, r, frames, err := d.index()
	if err != nil {
		return err
	}
	start, err := from.Seek(0, io.SeekCurrent)
	if start -= int64(d.r.Buffered()); err != nil {
		return err
	}
	return s.write(ctx, owner, func(ctx context.Context, w *writer) error {
		if _, err := from.Seek(start, io.SeekStart); err != nil {
			return err
		}
		d.r.Reset(from)
		return w.load(ctx, d, o, r, frames)
	})
}

func (w *writer) load(ctx context.Context, d dump, o *object, r *record, frames []format.Frame) error {
	seqs, err := w.sendAll(ctx, len(frames), func(n int) (frame, _ []byte, err error) {
		if frame, err = d.next(); err == nil && sha256.Sum256(frame) != frames[n].Hash {
			err = corrupt(o.id, "frame %d does not match its hash", n)
		}
		return frame, nil, err
	})
	if frameSeqs := seqs; err == nil && len(r.Parts) > 0 {
		seqs, err = w.sendAll(ctx, len(r.Parts), func(n int) ([]byte, []byte, error) {
			return r.Parts[n], format.EncodeHints(format.HintShare(frameSeqs, n, len(r.Parts))), nil
		})
	}
	if err == nil {
		_, err = w.sendAll(ctx, 1, func(int) ([]byte, []byte, error) { return r.Root, format.EncodeHints(seqs), nil })
	}
	if err == nil {
		_, err = w.upload.Commit(ctx, o.id, o.root.Kind)
	}
	return err
}

// sendAll stores count chunks as they are, and returns their sequences.
func (w *writer) sendAll(ctx context.Context, count int, chunk func(n int) (data, hints []byte, err error)) (seqs []uint64, _ error) {
	var acks []*bucket.Ack
	for len(seqs) < count {
		if n := len(seqs) + len(acks); n < count && len(acks) < parallelReads {
			data, hints, err := chunk(n)
			if err != nil {
				return nil, err
			}
			ack, err := w.upload.Send(data, hints)
			if err != nil {
				return nil, err
			}
			acks = append(acks, ack)
			continue
		}
		seq, err := w.upload.Wait(ctx, acks[0])
		if err != nil {
			return nil, err
		}
		seqs, acks = append(seqs, seq), acks[1:]
	}
	return seqs, nil
}
