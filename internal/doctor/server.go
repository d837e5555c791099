package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sandstate/sandstate/internal/cli/connect"
	"github.com/sandstate/sandstate/internal/streams"
	"github.com/sandstate/sandstate/schemas"
)

const (
	testedNATS = "2.15.3"
	blobPrefix = "OBJ_sandstate-blobs-"
	// patience is for a server's answer. A cluster takes some seconds to give up
	// on a stream whose servers are down.
	patience = 10 * time.Second
)

// server checks NATS. What depends on sandstate's streams is left out without them.
func server(ctx context.Context, conn *nats.Conn, monitors []string) []Finding {
	found := []Finding{checkVersion(conn.ConnectedServerVersion())}
	if limit := conn.MaxPayload(); limit < 1<<20 {
		found = append(found, finding("max_payload", Failure, fmt.Sprintf("the server takes messages of only %d bytes", limit), "set max_payload to 1MB or more"))
	}
	storage, infos := checkStreams(ctx, conn)
	if found = append(found, storage); len(infos) > 0 {
		found = append(found, checkReplicas(infos))
	}
	if js, err := jetstream.New(conn); err == nil && storage.Status == OK && found[len(found)-1].Status != Failure {
		found = append(found, checkPaused(ctx, js)...)
	}
	return append(found, checkSync(ctx, infos, monitors))
}

func checkVersion(version string) Finding {
	const check, remedy = "nats", "upgrade every server to " + testedNATS + " or newer"
	switch {
	case olderThan(version, "2.10.23"):
		return finding(check, Warning, version+" can lose a whole stream when servers crash", remedy)
	case olderThan(version, "2.12.3"):
		return finding(check, Warning, version+" has known faults that can lose writes when a cluster's members change", remedy)
	case olderThan(version, testedNATS):
		return finding(check, Warning, version+" is older than the release that sandstate is tested with", remedy)
	}
	return ok(check, "the server that answered is %s", version)
}

// checkStreams also returns those of sandstate's streams that exist.
func checkStreams(ctx context.Context, conn *nats.Conn) (Finding, []*jetstream.StreamInfo) {
	const check = "jetstream"
	if errors.Is(connect.Missing(ctx, conn), connect.ErrNoJetStream) {
		return finding(check, Failure, "JetStream is off for this server or account", "start nats-server with -js, and run `sandstate init`"), nil
	}
	var infos []*jetstream.StreamInfo
	js, err := jetstream.New(conn)
	if err == nil {
		infos, err = listStreams(ctx, js)
	}
	switch {
	case err != nil && errors.Is(conn.LastError(), nats.ErrPermissionViolation):
		return finding(check, Unknown, "this user may not list streams", "run doctor with a host's credentials"), nil
	case err != nil:
		return finding(check, Failure, "JetStream does not answer: "+err.Error(), "bring a majority of the cluster's servers back"), nil
	}
	var missing []string
	for _, name := range []string{schemas.LogStream, streams.Leases, blobPrefix} {
		if !slices.ContainsFunc(infos, func(s *jetstream.StreamInfo) bool { return strings.HasPrefix(s.Config.Name, name) }) {
			missing = append(missing, strings.Replace(name, blobPrefix, "a bucket for blobs", 1))
		}
	}
	if len(missing) > 0 {
		return finding(check, Failure, "missing or offline: "+strings.Join(missing, ", "), "run `sandstate init`, or bring back the servers that hold them"), infos
	}
	return ok(check, "%d streams and buckets", len(infos)), infos
}

func listStreams(ctx context.Context, js jetstream.JetStream) (infos []*jetstream.StreamInfo, _ error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	list := js.ListStreams(ctx)
	for info := range list.Info() {
		if name := info.Config.Name; strings.HasPrefix(name, "SANDSTATE_") || strings.HasPrefix(name, "KV_sandstate-") || strings.HasPrefix(name, blobPrefix) {
			infos = append(infos, info)
		}
	}
	return infos, list.Err()
}

func checkReplicas(infos []*jetstream.StreamInfo) Finding {
	const check, remedy = "replicas", "bring the cluster's servers back; `nats stream report` shows which"
	var leaderless, degraded, few []string
	least := infos[0].Config.Replicas
	for _, s := range infos {
		name, cluster := s.Config.Name, s.Cluster
		least = min(least, s.Config.Replicas)
		switch {
		case s.Config.Replicas > 1 && (cluster == nil || cluster.Leader == ""):
			leaderless = append(leaderless, name)
		case s.Config.Replicas < 3:
			few = append(few, name)
		case len(cluster.Replicas) < s.Config.Replicas-1 || slices.ContainsFunc(cluster.Replicas, func(p *jetstream.PeerInfo) bool { return p.Offline || !p.Current }):
			degraded = append(degraded, name)
		}
	}
	some := func(names []string) string {
		if len(names) == len(infos) {
			return "every stream"
		}
		return strings.Join(names, ", ")
	}
	switch {
	case len(leaderless) > 0:
		return finding(check, Failure, "no leader for "+some(leaderless), remedy)
	case len(few) > 0:
		return finding(check, Warning, fmt.Sprintf("too few to outlast the loss of a server (%d) for %s", least, some(few)),
			"run a cluster of three servers, and `sandstate init --replicas 3`")
	case len(degraded) > 0:
		return finding(check, Warning, "a replica is offline or behind for "+some(degraded), remedy)
	}
	return ok(check, "at least %d of every stream, all current", least)
}
