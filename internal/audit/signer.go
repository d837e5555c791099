package audit

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sandstate/sandstate/internal/durable"
	"github.com/sandstate/sandstate/internal/failpoint"
	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/internal/streams"
	"github.com/sandstate/sandstate/internal/wait"
	"github.com/sandstate/sandstate/schemas"
)

// sealEvery is how long an event stays unsigned, unless someone asks for a head.
const sealEvery = 5 * time.Second

// Signer signs every namespace's running hash. It keeps its last seal of each in its
// folder, reads the whole log at every start, and signs no history that does not
// extend that seal. Otherwise a restart would put its name to altered events.
type Signer struct {
	dir    string
	key    key
	js     jetstream.JetStream
	log    streams.Leader
	logger *slog.Logger

	mu      sync.Mutex
	ledgers map[string]*ledger
	// position is how far the log has been read, and newest the last message there.
	position uint64
	newest   *streams.Message
}

// ledger is one namespace.
type ledger struct {
	tally
	// sealed is in the folder. marks are those of the events since.
	sealed    Head
	marks     []byte
	published bool
	// altered is set once the log is known not to extend sealed.
	altered bool
}

// NewSigner reads its folder, and makes a key there the first time.
func NewSigner(js jetstream.JetStream, dir string, logger *slog.Logger) (s *Signer, err error) {
	s = &Signer{dir: dir, js: js, log: streams.Leader{JS: js, Stream: schemas.LogStream}, logger: logger, ledgers: map[string]*ledger{}}
	if err := os.MkdirAll(filepath.Join(dir, headsDir), 0o700); err != nil {
		return nil, err
	}
	if s.key, err = loadKey(dir); err != nil {
		return nil, err
	}
	files, err := os.ReadDir(filepath.Join(dir, headsDir))
	for _, f := range files {
		if protocol.CheckNamespace(f.Name()) != nil {
			continue
		}
		data, err := os.ReadFile(s.headFile(f.Name()))
		if err == nil {
			s.ledger(f.Name()).sealed, err = openHead(data)
		}
		if err != nil {
			return nil, fmt.Errorf("read %s: %w (put a copy back, or remove it to sign that namespace's log as it is)", s.headFile(f.Name()), err)
		}
	}
	return s, err
}

func (s *Signer) headFile(namespace string) string { return filepath.Join(s.dir, headsDir, namespace) }

func (s *Signer) ledger(namespace string) *ledger {
	if s.ledgers[namespace] == nil {
		s.ledgers[namespace] = &ledger{}
	}
	return s.ledgers[namespace]
}

// Start signs, and answers requests for heads, until stop is called.
func (s *Signer) Start(ctx context.Context) (stop func(), err error) {
	ctx, cancel := context.WithCancel(ctx)
	sub, err := s.js.Conn().Subscribe(askPrefix+"*", func(m *nats.Msg) { go s.answer(ctx, m) })
	if err != nil {
		cancel()
		return nil, err
	}
	s.logger.Info("signing the audit trail", "key", s.key.public)
	var running sync.WaitGroup
	running.Go(func() {
		for reported := ""; ctx.Err() == nil; wait.For(ctx, 250*time.Millisecond) {
			if err := s.follow(ctx); ctx.Err() == nil && err.Error() != reported {
				reported = err.Error()
				s.logger.Warn("signing interrupted, trying again", "error", err)
			}
		}
	})
	return func() {
		_ = sub.Unsubscribe() // fails only if the connection is closed
		cancel()
		running.Wait()
	}, nil
}

// follow returns at the first error.
func (s *Signer) follow(ctx context.Context) error {
	if err := s.findPlace(ctx); err != nil {
		return err
	}
	tail, err := s.log.Tail(ctx, s.position)
	if err != nil {
		return err
	}
	defer tail.Close(ctx)
	for sealed := time.Now(); ; {
		batch, err := tail.Next(ctx)
		if err == nil {
			err = s.read(ctx, batch, tail.Position())
		}
		if err == nil && time.Since(sealed) >= sealEvery {
			err, sealed = s.sealAll(ctx), time.Now()
		}
		if err != nil {
			return err
		}
	}
}

// look returns the log's end, and whether it is still the log that has been read.
func (s *Signer) look(ctx context.Context) (end uint64, same bool, err error) {
	s.mu.Lock()
	newest := s.newest
	s.mu.Unlock()
	info, err := s.log.Info(ctx)
	if err == nil {
		err = streams.CheckWhole(info)
	}
	if err != nil {
		return 0, false, err
	} else if newest == nil {
		return info.State.LastSeq, true, nil
	}
	m, err := s.log.Next(ctx, ">", newest.Sequence)
	return info.State.LastSeq, m != nil && m.Sequence == newest.Sequence && bytes.Equal(m.Data, newest.Data), err
}

// findPlace starts again from the first event if the log has been replaced.
func (s *Signer) findPlace(ctx context.Context) error {
	if _, same, err := s.look(ctx); err != nil || same {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.position, s.newest = 0, nil
	for _, l := range s.ledgers {
		*l = ledger{sealed: l.sealed}
	}
	return nil
}

func (s *Signer) read(ctx context.Context, batch []*streams.Message, through uint64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, m := range batch {
		s.position, s.newest = m.Sequence, m
		namespace, _, named := strings.Cut(strings.TrimPrefix(m.Subject, streams.LogPrefix), ".")
		if !named || protocol.CheckNamespace(namespace) != nil {
			continue
		}
		l := s.ledger(namespace)
		switch l.tally = l.after(m.Subject, m.Data); {
		case l.events == l.sealed.events && l.hash != l.sealed.hash:
			l.altered = true
			s.logger.Error("the log has been altered", "error", s.refusal(namespace, l))
		case l.events > l.sealed.events && !l.altered:
			if l.marks = append(l.marks, l.hash[:markSize]...); len(l.marks) < maxMarks*markSize {
				continue
			}
			if err := s.seal(ctx, namespace, l); err != nil {
				return err
			}
		}
	}
	s.position = through
	return nil
}

// refusal says why a namespace gets no head, once the whole log has been read.
func (s *Signer) refusal(namespace string, l *ledger) error {
	if !l.altered && l.events >= l.sealed.events {
		return nil
	}
	return schemas.Errorf(schemas.CodeCorrupt,
		"the log of namespace %q does not extend the %d events that were last signed: `sandstate audit verify` shows where. "+
			"To sign it as it is, as after a restore, remove %s/%[1]s from the projector's folder and restart it", namespace, l.sealed.events, headsDir)
}

func (s *Signer) sealAll(ctx context.Context) (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for namespace, l := range s.ledgers {
		if err == nil && s.refusal(namespace, l) == nil {
			err = s.seal(ctx, namespace, l)
		}
	}
	return err
}

// seal saves a seal before anyone sees it, so that none is ever gone back on.
func (s *Signer) seal(ctx context.Context, namespace string, l *ledger) error {
	// A new key seals what the old one has, or else none of the trail would bear it.
	due := len(l.marks) > 0 || (l.events > 0 && l.sealed.key != s.key.public)
	if err := s.publish(ctx, namespace, l); err != nil || !due {
		return err
	}
	h, err := s.key.sign(namespace, l.tally, l.marks)
	if err == nil {
		err = durable.WriteFile(s.headFile(namespace), h.note, 0o600)
	}
	if err != nil {
		return err
	}
	failpoint.Reach("seal-saved")
	l.sealed, l.marks, l.published = h, nil, false
	return s.publish(ctx, namespace, l)
}

func (s *Signer) publish(ctx context.Context, namespace string, l *ledger) error {
	if l.published || l.sealed.events == 0 {
		return nil
	}
	seals, subject := streams.Leader{JS: s.js, Stream: streams.Seals}, streams.SealPrefix+namespace
	last, err := seals.Last(ctx, subject)
	if err == nil && (last == nil || !bytes.Equal(last.Data, l.sealed.note)) {
		err = seals.Append(ctx, &nats.Msg{Subject: subject, Data: l.sealed.note})
	}
	l.published = err == nil
	return err
}

// head covers every event that was stored before the call.
func (s *Signer) head(ctx context.Context, namespace string) (Head, error) {
	end, same, err := s.look(ctx)
	if err != nil {
		return Head{}, err
	} else if !same {
		return Head{}, schemas.Errorf(schemas.CodeUnavailable, "the log has been replaced, and the projector has yet to read it: ask again")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.position < end {
		at := s.position
		s.mu.Unlock()
		waited := wait.For(ctx, 10*time.Millisecond)
		if s.mu.Lock(); !waited {
			return Head{}, schemas.Errorf(schemas.CodeUnavailable, "the projector has read %d of the log's %d events: ask again", at, end)
		}
	}
	l := s.ledgers[namespace]
	if l == nil {
		l = &ledger{}
	}
	if err := s.refusal(namespace, l); err != nil {
		return Head{}, err
	}
	if err := s.seal(ctx, namespace, l); err != nil {
		return Head{}, err
	}
	return s.key.sign(namespace, l.tally, nil)
}
