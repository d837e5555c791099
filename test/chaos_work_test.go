package test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/internal/wait"
	"github.com/sandstate/sandstate/schemas"
	"github.com/sandstate/sandstate/workflow"
)

type callOption = client.CallOption

// ledger is a sandbox in which each step adds a token to a file on disk, and to one in memory.
type ledger struct {
	*client.Sandbox
	// quiet is held alone by what has to know the exact state: a checkpoint, a rollback or a fork.
	quiet sync.RWMutex
	saved *account

	mu sync.Mutex
	account
	history []porcupine.Operation
}

// account is all that has been acknowledged: each step's line, and each file.
type account struct {
	lines map[string]int
	files []string
}

func (a account) clone() account { return account{maps.Clone(a.lines), slices.Clone(a.files)} }

// tip is how many lines a ledger has, and the last of them.
type tip struct {
	lines int
	last  string
}

func (a account) tip() (t tip) {
	for token, line := range a.lines {
		if line > t.lines {
			t = tip{line, token}
		}
	}
	return t
}

// A step's input is its token, and its output the tip that it found. A rollback's input is a tip.
var ledgerModel = porcupine.Model{
	Init: func() any { return tip{} },
	Step: func(state, input, output any) (bool, any) {
		if token, step := input.(string); step {
			return output == state, tip{state.(tip).lines + 1, token}
		}
		return true, input
	},
}

const (
	prepareLedger = "mkdir /memory /files; mount -t tmpfs none /memory; : >ledger; : >/memory/ledger"
	// addToLedger prints how many lines came before its own, and the last of those.
	addToLedger = `echo %[1]s >>ledger; echo %[1]s >>/memory/ledger; awk '$0 == "%[1]s" { print NR-1, last; exit } { last = $0 }' ledger`
)

func (c *chaos) token() string { return fmt.Sprint("t", c.tokens.Add(1)) }

// settle repeats a command under one key until its outcome is known.
func (c *chaos) settle(do func(key callOption) error) error {
	key, began := client.IdempotencyKey(c.token()), time.Now()
	for {
		err := do(key)
		code := schemas.CodeOf(err)
		// A start whose VMM is killed fails, and leaves the sandbox as it was.
		passing := code == schemas.CodeInternal && strings.Contains(err.Error(), "signal: killed") ||
			slices.Contains([]schemas.Code{schemas.CodeUnavailable, schemas.CodeStorageFull, schemas.CodeNoCapacity}, code)
		if !passing || time.Since(began) > patience || !wait.For(c.work, 250*time.Millisecond) {
			return err
		}
	}
}

// must reports whether a command has succeeded. Any failure but those allowed is a violation.
func (c *chaos) must(what string, do func(key callOption) error, allowed ...schemas.Code) bool {
	switch err := c.settle(do); {
	case err == nil:
		c.count(what)
		return true
	case slices.Contains(allowed, schemas.CodeOf(err)):
		c.count(what + ", " + string(schemas.CodeOf(err)))
	case c.work.Err() == nil:
		c.violate("failed: %s: %v (%s)", what, err, schemas.CodeOf(err))
	}
	return false
}

// exec reports whether a script has run. One that is interrupted must leave no trace.
func (c *chaos) exec(s *client.Sandbox, what, script string) (stdout string, ran bool) {
	ran = c.must(what, func(key callOption) error {
		out, err := s.Exec(c.work, shell(script), client.Streams{}, key)
		// Only the output so far is void. The process was restored, and the same key gets its outcome.
		if e, ok := errors.AsType[*schemas.Error](err); ok && e.Cursor != nil {
			c.count("output read again")
			return schemas.Errorf(schemas.CodeUnavailable, "%v", err)
		} else if schemas.CodeOf(err) == schemas.CodeInterrupted {
			c.t.Logf("%s: %.20q: %v", s.Name(), script, err)
		}
		if stdout = out.Stdout; err == nil && *out.ExitCode != 0 {
			c.violate("lost: in %s, %q fails: %s", s.Name(), script, out.Stderr)
		}
		return err
	}, schemas.CodeInterrupted)
	return stdout, ran
}

// insist runs a script until it is not interrupted.
func (c *chaos) insist(s *client.Sandbox, script string) (stdout string) {
	for ran := false; !ran && c.work.Err() == nil; {
		stdout, ran = c.exec(s, "other exec", script)
	}
	return stdout
}

func (c *chaos) boot(name string, req schemas.CreateRequest) *client.Sandbox {
	s := c.client.Sandbox(name)
	c.must("create", func(key callOption) error { return failureOf(s.Create(c.work, small(req), key)) })
	return s
}

func (c *chaos) remove(s *client.Sandbox) {
	c.must("rm", func(key callOption) error { return failureOf(s.Remove(c.work, key)) }, schemas.CodeNotFound)
}

func (c *chaos) startWork(seed uint64) *sync.WaitGroup {
	var workers sync.WaitGroup
	clients := uint64(0)
	// every has a client do something after each so many steps.
	every := func(steps int64, do func(*rand.Rand)) {
		clients++
		random := rand.New(rand.NewPCG(seed, clients))
		workers.Go(func() {
			for due := int64(0); !c.ending.Load() && c.work.Err() == nil; {
				if c.steps.Load() < due {
					wait.For(c.work, 25*time.Millisecond)
					continue
				}
				do(random)
				due = c.steps.Load() + steps
			}
		})
	}
	for _, name := range []string{"left", "right"} {
		l := &ledger{Sandbox: c.boot(name, schemas.CreateRequest{}), account: account{lines: map[string]int{}}}
		c.insist(l.Sandbox, prepareLedger)
		c.ledgers = append(c.ledgers, l)
	}
	passVolume, runWorkflow := c.passVolume(), c.runWorkflow()
	for _, l := range c.ledgers {
		every(0, func(r *rand.Rand) { c.takeStep(l, r) })
		every(0, func(r *rand.Rand) { c.takeStep(l, r) })
		every(30, func(r *rand.Rand) { c.disturb(l, r) })
	}
	every(150, passVolume)
	every(50, runWorkflow)
	every(1, c.useStore)
	every(1, c.useStore)
	every(100, func(*rand.Rand) {
		c.must("gc", func(callOption) error { return failureOf(c.client.Collect(c.work, schemas.CollectRequest{})) })
	})
	return &workers
}

func (c *chaos) takeStep(l *ledger, r *rand.Rand) {
	l.quiet.RLock()
	defer l.quiet.RUnlock()
	token, called := c.token(), time.Since(c.began)
	if r.IntN(5) == 0 {
		if c.must("write", func(key callOption) error {
			return failureOf(l.WriteFile(c.work, "/files/"+token, strings.NewReader(token+"\n"), 0, key))
		}) {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.files = append(l.files, token)
			c.steps.Add(1)
		}
		return
	}
	out, ran := c.exec(l.Sandbox, "exec", fmt.Sprintf(addToLedger, token))
	if !ran {
		return
	}
	var found tip
	_, _ = fmt.Sscan(out, &found.lines, &found.last) // the first step finds no last line
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lines[token] = found.lines + 1
	l.history = append(l.history, porcupine.Operation{Input: token, Output: found, Call: int64(called), Return: int64(time.Since(c.began))})
	c.steps.Add(1)
}

// disturb does to a sandbox what its steps must not notice, or else rolls it back.
func (c *chaos) disturb(l *ledger, r *rand.Rand) {
	choice := r.IntN(6)
	if choice >= 3 {
		l.quiet.Lock()
		defer l.quiet.Unlock()
	}
	switch {
	case choice == 0:
		c.must("pause", func(key callOption) error { return failureOf(l.Pause(c.work, key)) })
		c.must("resume", func(key callOption) error { return failureOf(l.Resume(c.work, schemas.ResumeRequest{}, key)) })
	case choice < 3:
		to := schemas.MoveRequest{Host: string(rune('a' + r.IntN(3)))}
		c.must("move", func(key callOption) error { return failureOf(l.Move(c.work, to, key)) }, schemas.CodeNotFound)
	case choice == 3:
		c.forkAndCompare(l)
	case l.saved == nil:
		if c.must("checkpoint", func(key callOption) error {
			return failureOf(l.Checkpoint(c.work, schemas.CheckpointRequest{Name: "saved"}, key))
		}) {
			l.saved = new(l.clone())
		}
	default:
		c.compare(l.Sandbox, l.account) // what is about to be undone has to be there
		called := time.Since(c.began)
		var undo string
		if c.must("rollback", func(key callOption) error {
			reply, err := l.Rollback(c.work, schemas.RollbackRequest{Checkpoint: "saved"}, key)
			undo = reply.Undo
			return err
		}) {
			l.account, l.saved = *l.saved, nil
			l.history = append(l.history, porcupine.Operation{Input: l.tip(), Call: int64(called), Return: int64(time.Since(c.began))})
			for _, name := range []string{"saved", undo} {
				c.must("checkpoint rm", func(key callOption) error { return l.RemoveCheckpoint(c.work, name, key) }, schemas.CodeNotFound)
			}
		}
	}
}

func (c *chaos) forkAndCompare(l *ledger) {
	child := c.client.Sandbox(l.Name() + "-child")
	var children []schemas.Child
	if c.must("fork", func(key callOption) (err error) {
		children, err = l.Fork(c.work, schemas.ForkRequest{Names: []string{child.Name()}}, key)
		return err
	}) && children[0].Error == nil {
		c.compare(child, l.account)
		c.insist(child, "echo stray >>ledger")
	} else if len(children) > 0 {
		// A fault can keep a child from starting, but must not damage what it starts from.
		failure := children[0].Error
		c.t.Logf("%s: %s was not made: %v", time.Now().Format(time.TimeOnly), child.Name(), failure)
		if c.count("fork's child, " + string(failure.Code)); failure.Code == schemas.CodeCorrupt {
			c.violate("lost: %s: %v", child.Name(), failure)
		}
	}
	c.remove(child)
}

// compare checks that disk and memory hold all that was acknowledged, and nothing else.
func (c *chaos) compare(s *client.Sandbox, want account) {
	parts := strings.Split(c.insist(s, "cat ledger; echo =; cat /memory/ledger; echo =; find /files -type f | xargs -r cat"), "=")
	if c.work.Err() != nil {
		return
	}
	for i, token := range strings.Fields(parts[0]) {
		if line, known := want.lines[token]; known && line != i+1 {
			c.violate("lost: in %s, step %s was acknowledged as line %d and is line %d", s.Name(), token, line, i+1)
			return
		}
	}
	tokens := slices.Collect(maps.Keys(want.lines))
	for i, where := range []string{"disk", "memory", "files"} {
		c.compareTokens(s.Name()+"'s "+where, [][]string{tokens, tokens, want.files}[i], strings.Fields(parts[i]))
	}
}

func (c *chaos) compareTokens(where string, want, got []string) {
	surplus := map[string]int{}
	for _, token := range got {
		surplus[token]++
	}
	for _, token := range want {
		surplus[token]--
	}
	for token, n := range surplus {
		if n < 0 {
			c.violate("lost: %s lacks the acknowledged step %s", where, token)
			return
		} else if n > 0 {
			c.violate("extra: %s has the step %s once more than was acknowledged", where, token)
			return
		}
	}
}

// passVolume gives a volume to one new sandbox after another.
func (c *chaos) passVolume() func(*rand.Rand) {
	c.must("volume create", func(key callOption) error {
		return failureOf(c.client.Volume("data").Create(c.work, schemas.VolumeRequest{Size: 16 * mib}, key))
	})
	var written []string
	return func(*rand.Rand) {
		s := c.boot("holder", schemas.CreateRequest{Volumes: mounted("data")})
		written = append(written, c.token())
		if out := c.insist(s, "echo "+written[len(written)-1]+" >>/data/ledger; cat /data/ledger"); c.work.Err() == nil {
			c.compareTokens("the volume", written, strings.Fields(out))
			c.count("volume passed on")
		}
		c.remove(s)
	}
}

// runWorkflow has one run after another add to a sandbox of their own.
func (c *chaos) runWorkflow() func(*rand.Rand) {
	s := c.boot("runner", schemas.CreateRequest{})
	flow := workflow.New("chaos", func(ctx context.Context, tokens []string) (ledger string, _ error) {
		for _, token := range tokens {
			out, err := workflow.Exec(ctx, token, shell("echo "+token+" >>ledger; cat ledger"))
			if ledger = out.Stdout; err == nil {
				err = workflow.Sleep(ctx, "rest", 100*time.Millisecond)
			}
			if err != nil {
				return "", err
			}
		}
		return ledger, nil
	})
	var written []string
	return func(*rand.Rand) {
		tokens, ledger := []string{c.token(), c.token()}, ""
		if c.must("run", func(callOption) (err error) {
			ledger, err = flow.Run(c.work, c.client, tokens[0], tokens, workflow.InSandbox(s.Name()), workflow.WithLogger(slog.New(slog.DiscardHandler)))
			return err
		}) {
			written = append(written, tokens...)
			c.compareTokens("the runs' sandbox", written, strings.Fields(ledger))
			c.must("run rm", func(key callOption) error { return failureOf(c.client.Run(tokens[0]).Remove(c.work, key)) })
		}
	}
}

func (c *chaos) useStore(r *rand.Rand) {
	in := keyCall{verb: []string{schemas.VerbGet, schemas.VerbPut}[r.IntN(2)], key: fmt.Sprint("key", r.IntN(2)), value: c.token()}
	called := time.Since(c.began)
	var out keyState
	if c.must("store "+in.verb, func(key callOption) (err error) {
		out, err = c.memory("notes").perform(in, key)
		return err
	}) {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.keys = append(c.keys, porcupine.Operation{Input: in, Output: out, Call: int64(called), Return: int64(time.Since(c.began))})
	}
}
