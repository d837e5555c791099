package objectstore

import (
	"context"
	"crypto/sha256"

	"github.com/sandstate/sandstate/objectstore/internal/bucket"
	"github.com/sandstate/sandstate/objectstore/internal/format"
)

const (
	// writeBudget bounds the plain bytes that all of a store's writers have
	// taken from their sources and JetStream has not yet acknowledged.
	writeBudget = 16 << 20
	// window bounds one writer's chunks in each stage, so that a large upload
	// leaves room for small ones.
	window = 32
)

// chunk is one message on its way through a pipeline.
type chunk struct {
	size       int // before compression
	hints      []byte
	compressed chan struct{}
	stored     []byte
	hash       format.Hash
	ack        *bucket.Ack
	seq        uint64
}

// pipeline compresses chunks in parallel, then publishes them and collects
// their acks in order. After a failure its stages drain without working.
type pipeline struct {
	*writer
	ctx   context.Context
	fail  context.CancelCauseFunc
	queue chan *chunk
	done  chan struct{}
}

// startPipeline calls stored for each chunk, in order, once it is acknowledged.
func (w *writer) startPipeline(ctx context.Context, stored func(*chunk)) *pipeline {
	p := &pipeline{writer: w, queue: make(chan *chunk, window), done: make(chan struct{})}
	p.ctx, p.fail = context.WithCancelCause(ctx)
	sent := make(chan *chunk, window)
	go p.send(sent)
	go p.collect(sent, stored)
	return p
}

// add queues the next chunk. plain must not change until close returns.
func (p *pipeline) add(plain, hints []byte) error { return p.start(plain, hints, func([]byte) {}) }

// addFrame queues a chunk from [newBuffer], and takes that over.
func (p *pipeline) addFrame(plain []byte) error { return p.start(plain, nil, recycle) }

func (p *pipeline) start(plain, hints []byte, spent func([]byte)) error {
	if p.store.budget.Acquire(p.ctx, int64(len(plain))) != nil {
		return context.Cause(p.ctx)
	}
	c := &chunk{size: len(plain), hints: hints, compressed: make(chan struct{})}
	go func() {
		defer close(c.compressed)
		c.stored = format.Compress(newBuffer(len(plain)), plain)
		spent(plain)
		c.hash = sha256.Sum256(c.stored)
	}()
	p.queue <- c
	return nil
}

func (p *pipeline) send(sent chan<- *chunk) {
	defer close(sent)
	for c := range p.queue {
		<-c.compressed
		if p.ctx.Err() == nil {
			var err error
			if c.ack, err = p.upload.Send(c.stored, c.hints); err != nil {
				p.fail(err)
			}
		}
		sent <- c
	}
}

func (p *pipeline) collect(sent <-chan *chunk, stored func(*chunk)) {
	defer close(p.done)
	for c := range sent {
		if p.ctx.Err() == nil {
			var err error
			if c.seq, err = p.upload.Wait(p.ctx, c.ack); err != nil {
				p.fail(err)
			} else {
				stored(c)
			}
		}
		p.store.budget.Release(int64(c.size))
	}
}

// close waits for all acks, or abandons them if the source failed with err,
// and returns the first failure.
func (p *pipeline) close(err error) error {
	defer p.fail(nil)
	if err != nil {
		p.fail(err)
	}
	close(p.queue)
	<-p.done
	return context.Cause(p.ctx)
}
