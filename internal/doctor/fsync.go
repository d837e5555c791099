package doctor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// varz is the part of a server's monitoring page /varz that says how it syncs.
type varz struct {
	Name      string `json:"server_name"`
	JetStream struct {
		Config *struct {
			SyncInterval time.Duration `json:"sync_interval"`
			SyncAlways   bool          `json:"sync_always"`
		} `json:"config"`
	} `json:"jetstream"`
}

// checkSync asks whether a power cut could lose acknowledged writes. A client
// sees only a stream's own way of opting out, and not the server's setting.
func checkSync(ctx context.Context, infos []*jetstream.StreamInfo, monitors []string) Finding {
	const check, remedy = "fsync", "set `sync_interval: always` in the jetstream block of every server"
	for _, s := range infos {
		if s.Config.Storage == jetstream.MemoryStorage || s.Config.PersistMode == jetstream.AsyncPersistMode {
			return finding(check, Warning, "stream "+s.Config.Name+" acknowledges writes that are only in memory",
				"move its messages to a stream with file storage and the default persist mode")
		}
	}
	if len(monitors) == 0 {
		return finding(check, Unknown, "a client cannot see whether the servers sync each write; by default they do not, though that of `sandstate dev` does",
			remedy+"; to have it checked, give each server's monitoring address with --monitor")
	}
	var always, lazy, unread []string
	for _, address := range monitors {
		switch v, err := readVarz(ctx, address); {
		case err != nil:
			unread = append(unread, err.Error())
		case v.JetStream.Config.SyncAlways:
			always = append(always, v.Name)
		default:
			lazy = append(lazy, fmt.Sprintf("%s syncs every %v", v.Name, v.JetStream.Config.SyncInterval))
		}
	}
	switch {
	case len(lazy) > 0:
		return finding(check, Warning, "a power cut can lose acknowledged writes: "+strings.Join(lazy, ", "), remedy)
	case len(unread) > 0:
		return finding(check, Unknown, strings.Join(unread, "; "), "give --monitor the address of a server's `http` port, such as http://127.0.0.1:8222")
	}
	return ok(check, "every write is synced on %s; no other server was asked", strings.Join(always, ", "))
}

func readVarz(ctx context.Context, address string) (v varz, err error) {
	if !strings.Contains(address, "://") {
		address = "http://" + address
	}
	base, err := url.Parse(address)
	if err != nil {
		return v, errors.New("a monitoring address is not a URL") // the error's text could show a password
	}
	page := base.JoinPath("varz")
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, page.String(), nil)
	if err != nil {
		return v, err
	}
	reply, err := http.DefaultClient.Do(req)
	if err != nil {
		return v, err
	}
	defer reply.Body.Close()
	if json.NewDecoder(io.LimitReader(reply.Body, 1<<20)).Decode(&v) != nil || v.JetStream.Config == nil {
		return v, fmt.Errorf("%s (%s) does not describe a server with JetStream", page.Redacted(), reply.Status)
	}
	return v, nil
}
