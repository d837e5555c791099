package test

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/internal/natstest"
	"github.com/sandstate/sandstate/schemas"
)

var (
	chaosSeed   = flag.Uint64("chaos.seed", 1, "chooses the work and the faults")
	chaosFaults = flag.Int("chaos.faults", 4, "how many faults to cause")
	chaosSteps  = flag.Int("chaos.steps", 40, "the least steps to have acknowledged")
)

// chaos is random work from several clients, on three hosts and three servers that fail meanwhile.
type chaos struct {
	*world
	began time.Time
	// temp is the hosts' temporary folder, and has their own folders too.
	temp      string
	hosts     []*chaosHost
	hostFlags []string
	signer    *daemon
	signerDir string
	// head was kept part of the way through.
	head    string
	images  schemas.Collection
	ledgers []*ledger

	steps  atomic.Int64
	tokens atomic.Int64
	ending atomic.Bool
	// abort ends the work at the first violation.
	abort context.CancelFunc
	work  context.Context

	mu         sync.Mutex
	counts     map[string]int
	keys       []porcupine.Operation
	violations []string
}

type chaosHost struct {
	*host
	links []*natstest.Link
}

func newChaos(t *testing.T, hostFlags []string, env ...string) *chaos {
	c := &chaos{world: newWorld(t, 3, divisible), hostFlags: hostFlags, counts: map[string]int{}, signerDir: t.TempDir()}
	var err error
	c.temp, err = os.MkdirTemp("", "chaos-")
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(c.temp) })
	c.env = append(env, "TMPDIR="+c.temp)
	c.ctx = t.Context() // a long run outlasts the usual bound
	c.work, c.abort = context.WithCancel(c.ctx)
	c.client, err = client.New(c.conn, client.WithActor("chaos"), client.WithPatience(patience))
	require.NoError(t, err)
	for _, name := range []string{"a", "b", "c"} {
		h := &chaosHost{host: &host{name: name, dir: c.temp + "/" + name}}
		for url := range strings.SplitSeq(c.url, ",") {
			h.links = append(h.links, natstest.NewLink(t, strings.TrimPrefix(url, "nats://")))
		}
		c.hosts = append(c.hosts, h)
		c.startHost(h)
	}
	c.signer = c.projector("--dir", c.signerDir)
	c.images, c.began = c.collect(), time.Now()
	return c
}

func (c *chaos) startHost(h *chaosHost) {
	var urls []string
	for _, l := range h.links {
		urls = append(urls, "nats://"+l.Address)
	}
	h.host = c.hostIn(h.dir, h.name, append([]string{"--server", strings.Join(urls, ",")}, c.hostFlags...)...)
}

func (c *chaos) count(what string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.counts[what]++
}

func (c *chaos) violate(format string, args ...any) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.violations = append(c.violations, fmt.Sprintf(format, args...))
	c.abort()
}

// run causes faults one after another, each once the work has got on since the last.
func (c *chaos) run(seed uint64, faults, steps int, kinds []fault) {
	workers := c.startWork(seed)
	random := rand.New(rand.NewPCG(seed, 0))
	var deck []fault
	for i := 0; c.awaitSteps(max(int64(steps*(i+1)/(faults+1)), c.steps.Load()+3)) && i < faults; i++ {
		if i == faults/2 {
			c.keepHead()
		}
		if len(deck) == 0 { // every kind comes once before any comes again
			deck = slices.Clone(kinds)
			random.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
		}
		c.t.Logf("%s: fault %d, after %d steps: %s", time.Now().Format(time.TimeOnly), i+1, c.steps.Load(), deck[0].name)
		deck[0].cause(c, random)
		c.count("fault: " + deck[0].name)
		c.mendHosts()
		deck = deck[1:]
	}
	c.ending.Store(true)
	workers.Wait()
	c.check()
	var lines []string
	for _, what := range slices.Sorted(maps.Keys(c.counts)) {
		lines = append(lines, fmt.Sprintf("%7d %s", c.counts[what], what))
	}
	c.t.Logf("seed %d: %d acknowledged steps in %v\n%s", seed, c.steps.Load(), time.Since(c.began).Round(time.Second), strings.Join(lines, "\n"))
}

func (c *chaos) awaitSteps(n int64) bool {
	for at, since := c.steps.Load(), time.Now(); c.work.Err() == nil && at < n; time.Sleep(25 * time.Millisecond) {
		if c.mendHosts(); c.steps.Load() > at {
			at, since = c.steps.Load(), time.Now()
		} else if time.Since(since) > patience {
			c.violate("stuck: no step was acknowledged for %v", patience)
		}
	}
	return c.work.Err() == nil
}

func (c *chaos) keepHead() {
	await(c.t, "a signed head", func() bool {
		h, err := c.client.AuditHead(c.ctx)
		c.head = h.Note
		return err == nil
	})
}

func TestChaos(t *testing.T) {
	c := newChaos(t, []string{"--checkpoint-interval", "10s", "--gc-interval", "5s"})
	c.run(*chaosSeed, *chaosFaults, *chaosSteps, faults)
	require.Empty(t, c.violations)
}

func TestChaosNoticesPlantedFaults(t *testing.T) {
	skipIfShort(t)
	for planted, p := range map[string]struct {
		cause    func(*chaos, *rand.Rand)
		interval string
		finds    string
	}{
		"unfenced":  {stallHostUntilReplaced, "2s", "two epochs"},
		"ack-early": {killHost, "1h", "lost"},
	} {
		t.Run(planted, func(t *testing.T) {
			c := newChaos(t, []string{"--checkpoint-interval", p.interval}, "SANDSTATE_PLANTED="+planted)
			c.run(1, 4, 60, []fault{{planted, p.cause}})
			t.Log(strings.Join(c.violations, "\n"))
			require.True(t, slices.ContainsFunc(c.violations, func(v string) bool { return strings.HasPrefix(v, p.finds) }), "the checks found no %q", p.finds)
		})
	}
}
