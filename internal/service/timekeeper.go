package service

import (
	"strings"
	"time"

	"github.com/sandstate/sandstate/internal/runner"
	"github.com/sandstate/sandstate/internal/streams"
	"github.com/sandstate/sandstate/internal/wait"
	"github.com/sandstate/sandstate/schemas"
)

// timekeeperAddress chooses the host that ends standbys, finishes moves and runs the runs' clock.
var timekeeperAddress = schemas.Address{Kind: schemas.KindSandbox}

// timekeeper is what that host knows, as of a position in the log.
type timekeeper struct {
	*Node
	position uint64
	standbys *timetable
	runs     *runner.Clock
}

func (n *Node) isTimekeeper() bool {
	host, _ := worker(n.Lease.Peers.Hosts(), timekeeperAddress, "")
	return host.Incarnation == n.self.Incarnation
}

// keepTime does all that is due at some time, while this host is the one to. It
// reads every sandbox and run once, and then only those that the log shows to have changed.
func (n *Node) keepTime() {
	var k *timekeeper
	resign := func() {
		if clock := n.clock.Swap(nil); clock != nil {
			clock.Stop()
		}
		k = nil
	}
	defer resign()
	for pause := time.Duration(0); wait.For(n.ctx, pause) && n.Lease.Host().State == schemas.HostAlive; pause = 250 * time.Millisecond {
		var err error
		if !n.isTimekeeper() {
			resign()
			continue
		}
		if k == nil {
			k, err = n.newTimekeeper()
		}
		if err == nil {
			err = k.follow()
		}
		if err != nil && n.ctx.Err() == nil {
			n.Logger.Debug("could not follow the log for timers", "error", err)
		}
	}
}

// newTimekeeper has everything looked at.
func (n *Node) newTimekeeper() (*timekeeper, error) {
	log := streams.Leader{JS: n.JS, Stream: schemas.LogStream, Patience: time.Minute}
	info, err := log.Info(n.ctx)
	if err != nil {
		return nil, err
	}
	counts, err := log.Counts(n.ctx, streams.LogPrefix+">")
	if err != nil {
		return nil, err
	}
	k := &timekeeper{Node: n, position: info.State.LastSeq, standbys: &timetable{times: map[schemas.Address]time.Time{}}}
	if k.runs, err = n.runs.StartClock(n.ctx, n.tick); err != nil {
		return nil, err
	}
	n.clock.Store(k.runs)
	for subject := range counts {
		k.notice(subject, nil)
	}
	return k, nil
}

// notice takes an event, or nil for any.
func (k *timekeeper) notice(subject string, event []byte) {
	switch address, _ := schemas.ParseAddress(strings.TrimPrefix(subject, streams.LogPrefix)); {
	case address.Kind == schemas.KindRun:
		k.runs.Notice(address, event)
	case address.Kind == schemas.KindSandbox && (event == nil || mayStartStandby(event)):
		k.standbys.set(address, time.Time{})
	}
}

// follow reads the log until that fails or another host takes over. Standbys are
// ended beside it, since a stop can take seconds and a run's timers must not wait.
func (k *timekeeper) follow() error {
	tail, err := streams.Leader{JS: k.JS, Stream: schemas.LogStream}.Tail(k.ctx, k.position)
	if err != nil {
		return err
	}
	defer tail.Close(k.ctx)
	idle := make(chan struct{}, 1)
	idle <- struct{}{}
	defer func() { <-idle }()
	for k.isTimekeeper() && k.ctx.Err() == nil {
		select {
		case <-idle:
			go func() {
				k.endStandbys(k.standbys)
				idle <- struct{}{}
			}()
		default:
		}
		batch, err := tail.Next(k.ctx)
		if err != nil {
			return err
		}
		for _, m := range batch {
			k.notice(m.Subject, m.Data)
			k.position = m.Sequence
		}
	}
	return nil
}
