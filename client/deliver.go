package client

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sandstate/sandstate/schemas"
)

// maxBounces is how often new work finds no host before that is final. It takes
// about half a second, in which hosts reconnect to a NATS that has restarted.
const maxBounces = 4

// exchange is a run of calls that make up one piece of work. Until the first
// of them reaches the service, finding no host is final; after that it is an
// outage to wait out.
type exchange struct {
	*Client
	reached atomic.Bool
}

// delivery is one command on its way. All its attempts share an inbox, so a
// slow host's answer to the first is as good as another's to the last.
type delivery struct {
	*exchange
	msg  *nats.Msg
	wait time.Duration

	send, probe *time.Timer
	backoff     time.Duration
	began       time.Time
	// alive is the last sign of the service. Work may take any time, so long
	// as the service shows that it is there.
	alive time.Time
	// refused is when the service first said that it was unavailable.
	refused time.Time
	// sent counts the attempts, and bounced those that had no subscriber.
	sent, bounced int
	// offline records that NATS was away, which explains a silence.
	offline bool
	// stale is the connection's last error from before this delivery.
	stale error
}

// deliver sends msg until it is answered, and returns the answer's body.
func (x *exchange) deliver(ctx context.Context, msg *nats.Msg, wait time.Duration) ([]byte, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	now := time.Now()
	d := &delivery{exchange: x, msg: msg, wait: wait, began: now, alive: now, stale: x.conn.LastError()}

	// One subscription takes both replies and the answers to pings.
	inbox := x.conn.NewInbox()
	msg.Reply = inbox + ".reply"
	arrivals := make(chan *nats.Msg, 256)
	sub, err := x.conn.ChanSubscribe(inbox+".*", arrivals)
	if err != nil {
		return nil, connectionError(err)
	}
	defer func() { _ = sub.Unsubscribe() }()

	d.send, d.probe = time.NewTimer(0), time.NewTimer(d.firstProbe())
	defer d.send.Stop()
	defer d.probe.Stop()
	for err == nil {
		select {
		case <-ctx.Done():
			err = ctx.Err()
		case <-d.send.C:
			err = d.attempt()
		case <-d.probe.C:
			if len(arrivals) > 0 { // they may be the very sign that it looks for
				d.probe.Reset(x.resend / 8)
			} else {
				err = d.ping(inbox + ".ping")
			}
		case m := <-arrivals:
			absent := len(m.Data) == 0 && m.Header.Get("Status") == "503"
			switch {
			case m.Subject != msg.Reply:
				if !absent {
					d.heard()
				}
			case absent:
				err = d.noResponders()
			default:
				d.heard()
				if err = replyError(m); schemas.CodeOf(err) != schemas.CodeUnavailable {
					return m.Data, err
				}
				err = d.unavailable(err)
			}
		}
	}
	return nil, err
}

// firstProbe comes early for new work, to tell a host that dies while working
// on it from one that never was.
func (d *delivery) firstProbe() time.Duration {
	if d.reached.Load() {
		return d.wait + d.resend/2
	}
	return d.resend / 8
}

func (d *delivery) heard() {
	d.alive = time.Now()
	d.reached.Store(true)
}

// attempt publishes the command. Repeats thin out as it ages, since each may
// be queueing behind the first.
func (d *delivery) attempt() error {
	err := d.publish(d.msg)
	switch {
	case errors.Is(err, nats.ErrDisconnected):
		d.retrySoon()
		return nil
	case err != nil:
		return connectionError(err)
	}
	d.sent++
	d.send.Reset(d.wait + min(max(time.Since(d.began)/4, d.resend), 5*d.resend))
	return nil
}

// publish keeps msg out of the reconnect buffer, from which it could be sent
// long after the caller gave up.
func (d *delivery) publish(msg *nats.Msg) error {
	if d.conn.IsClosed() {
		return nats.ErrConnectionClosed
	}
	if d.conn.IsConnected() {
		err := d.conn.PublishMsg(msg)
		if err == nil || errors.Is(err, nats.ErrMaxPayload) || errors.Is(err, nats.ErrHeadersNotSupported) || d.conn.IsDraining() {
			return err
		}
	}
	d.offline = true
	return nats.ErrDisconnected
}

func (d *delivery) retrySoon() {
	d.backoff = min(max(2*d.backoff, d.resend/32), d.resend/2)
	d.send.Reset(d.backoff)
}

// noResponders handles NATS's word that nobody subscribes to the command.
// After a restart of NATS that may only mean that the hosts are slower to
// reconnect than this client.
func (d *delivery) noResponders() error {
	if d.bounced++; d.bounced < d.sent {
		d.reached.Store(true) // an earlier attempt may have been taken
	}
	if d.bounced >= maxBounces && !d.reached.Load() && !d.offline {
		return ErrNoHost
	}
	d.retrySoon()
	return nil
}

func (d *delivery) unavailable(err error) error {
	if d.refused.IsZero() {
		d.refused = time.Now()
	}
	if time.Since(d.refused) >= d.patience {
		return err
	}
	d.retrySoon()
	return nil
}

// ping looks into a silence. NATS reports neither a command that a wildcard
// subscriber swallowed nor one that the user may not send.
func (d *delivery) ping(reply string) error {
	d.probe.Reset(d.resend / 2)
	if err := d.conn.LastError(); !errors.Is(err, d.stale) && errors.Is(err, nats.ErrPermissionViolation) {
		switch text := err.Error(); {
		case strings.Contains(text, strconv.Quote(d.msg.Subject)), strings.Contains(text, strings.TrimSuffix(reply, "ping")):
			return schemas.Errorf(schemas.CodeInvalid, "%v: check the namespace, the inbox prefix and this NATS user's permissions", err)
		case strings.Contains(text, schemas.PingSubject(d.namespace)):
			d.alive = time.Now() // without pings, silence proves nothing
		}
	}
	if err := d.publish(&nats.Msg{Subject: schemas.PingSubject(d.namespace), Reply: reply}); err != nil && !errors.Is(err, nats.ErrDisconnected) {
		return connectionError(err)
	}
	limit := 2 * d.resend
	if d.reached.Load() || d.offline {
		limit = max(limit, d.patience+d.wait)
	}
	switch {
	case time.Since(d.alive) < limit:
		return nil
	case !d.conn.IsConnected():
		return schemas.Errorf(schemas.CodeUnavailable, "NATS has been out of reach for %v: check that its server is running", limit.Round(time.Second))
	default:
		return ErrNoHost
	}
}

func connectionError(err error) error {
	if errors.Is(err, nats.ErrMaxPayload) {
		return schemas.Errorf(schemas.CodeTooLarge, "the command exceeds the NATS server's max_payload, which sandstate needs to be at least 1MB")
	}
	return schemas.Errorf(schemas.CodeUnavailable, "cannot use the NATS connection: %v", err)
}

// pollWait is how long a polling request asks the host to wait for news.
func (c *Client) pollWait() time.Duration { return c.resend }

// pace keeps a poll that came back empty at once from becoming a busy loop.
func (c *Client) pace(ctx context.Context, asked time.Time) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(c.resend/16 - time.Since(asked)):
		return nil
	}
}
