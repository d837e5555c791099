package monitor

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

var (
	registry = prometheus.NewRegistry()
	metrics  = promauto.With(registry)
	// seconds reaches from a millisecond to four minutes.
	seconds = prometheus.ExponentialBuckets(0.001, 4, 10)
)

// No label's values come from a caller, who could make the series grow without bound.
var (
	// Commands is labelled by kind, verb and error code.
	Commands = metrics.NewCounterVec(prometheus.CounterOpts{
		Name: "sandstate_commands_total", Help: "Commands that this host has taken from clients and answered. The code is ok or that of the error.",
	}, []string{"kind", "verb", "code"})
	// CommandSeconds is labelled by kind and verb.
	CommandSeconds = metrics.NewHistogramVec(prometheus.HistogramOpts{
		Name: "sandstate_command_seconds", Help: "Time from a command to its reply.", Buckets: seconds,
	}, []string{"kind", "verb"})
	// SandboxEvents is labelled by type.
	SandboxEvents = metrics.NewCounterVec(prometheus.CounterOpts{
		Name: "sandstate_sandbox_events_total", Help: "Events that this host has committed as a sandbox's owner.",
	}, []string{"type"})
	// SnapshotSeconds times uploads.
	SnapshotSeconds = metrics.NewHistogram(prometheus.HistogramOpts{
		Name: "sandstate_snapshot_upload_seconds", Help: "Time to store a snapshot's pages and manifest.", Buckets: seconds,
	})
	// FrozenSeconds times the captures after which a guest runs on.
	FrozenSeconds = metrics.NewHistogram(prometheus.HistogramOpts{
		Name: "sandstate_snapshot_frozen_seconds", Help: "Time for which a checkpoint stops a running guest.", Buckets: seconds,
	})
	// SnapshotFailures counts those given up.
	SnapshotFailures = metrics.NewCounter(prometheus.CounterOpts{
		Name: "sandstate_snapshot_failures_total", Help: "Snapshots that could not be taken or stored.",
	})
	// Collections is labelled by error code.
	Collections = metrics.NewCounterVec(prometheus.CounterOpts{
		Name: "sandstate_collections_total", Help: "Collections of garbage that this host has made.",
	}, []string{"code"})
	// RetainedBytes is set by each collection.
	RetainedBytes = metrics.NewGauge(prometheus.GaugeOpts{
		Name: "sandstate_retained_bytes", Help: "Bytes in all buckets that this host's last collection has left.",
	})
	// Projected and Withheld count a projector's events.
	Projected = metrics.NewCounter(prometheus.CounterOpts{Name: "sandstate_projected_events_total", Help: "Events that this projector has applied."})
	Withheld  = metrics.NewCounter(prometheus.CounterOpts{Name: "sandstate_withheld_events_total", Help: "Events kept off the feed because their log is damaged."})
	// ProjectorLag is set about once a second.
	ProjectorLag = metrics.NewGauge(prometheus.GaugeOpts{Name: "sandstate_projector_lag_events", Help: "Events in the log that this projector has yet to read."})
)

// Host is what a host agent reports when it is asked.
type Host struct {
	Sandboxes                              int
	MemoryUsed, Memory                     int64
	FetchedBytes, StoredBytes, CachedBytes int64
}

// WatchHost adds a host's figures to the metrics, until release is called.
func WatchHost(name string, read func() Host) (release func()) {
	labels := prometheus.Labels{"host": name}
	gauge := func(name, help string, of func(Host) int64) prometheus.Collector {
		return prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help, ConstLabels: labels}, func() float64 { return float64(of(read())) })
	}
	counter := func(name, help string, of func(Host) int64) prometheus.Collector {
		return prometheus.NewCounterFunc(prometheus.CounterOpts{Name: name, Help: help, ConstLabels: labels}, func() float64 { return float64(of(read())) })
	}
	var added []prometheus.Collector
	for _, c := range []prometheus.Collector{
		gauge("sandstate_host_sandboxes", "Sandboxes that the host runs.", func(h Host) int64 { return int64(h.Sandboxes) }),
		gauge("sandstate_host_memory_used_bytes", "Their guest memory.", func(h Host) int64 { return h.MemoryUsed }),
		gauge("sandstate_host_memory_bytes", "The guest memory that the host offers.", func(h Host) int64 { return h.Memory }),
		gauge("sandstate_host_cache_bytes", "The size of its cache of layers.", func(h Host) int64 { return h.CachedBytes }),
		counter("sandstate_host_fetched_bytes_total", "Bytes of objects that it has read from NATS.", func(h Host) int64 { return h.FetchedBytes }),
		counter("sandstate_host_stored_bytes_total", "Bytes of objects that it has written.", func(h Host) int64 { return h.StoredBytes }),
	} {
		if registry.Register(c) == nil { // it fails for a second host of the same name
			added = append(added, c)
		}
	}
	return func() {
		for _, c := range added {
			registry.Unregister(c)
		}
	}
}
