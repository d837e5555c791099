// Package monitor serves a daemon's metrics and health over HTTP. Both are the
// process's own, so in `sandstate dev` they cover all its parts together.
package monitor

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/sandstate/sandstate/schemas"
)

// conditions holds a *condition for each thing that has to work.
var conditions sync.Map

type condition struct{ check func() error }

// Require makes the process ready only while check passes, until release is called.
// check must not wait.
func Require(check func() error) (release func()) {
	c := &condition{check}
	conditions.Store(c, nil)
	return func() { conditions.Delete(c) }
}

func ready(w http.ResponseWriter, _ *http.Request) {
	var faults []string
	for c := range conditions.Range {
		if err := c.(*condition).check(); err != nil {
			faults = append(faults, err.Error())
		}
	}
	if slices.Sort(faults); len(faults) > 0 {
		http.Error(w, strings.Join(faults, "\n"), http.StatusServiceUnavailable)
		return
	}
	fmt.Fprintln(w, "ready")
}

// Serve answers /metrics, /healthz and /readyz until stop is called. A port alone means loopback.
func Serve(address string) (at net.Addr, stop func(), err error) {
	if address = strings.TrimSuffix(strings.TrimPrefix(strings.TrimSpace(address), "http://"), "/"); !strings.Contains(address, ":") {
		address = "127.0.0.1:" + address
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, nil, schemas.Errorf(schemas.CodeInvalid, "cannot serve metrics at %.80q (%v): give a free address, such as 127.0.0.1:7381", address, errors.Unwrap(err))
	}
	own := prometheus.NewRegistry()
	own.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	routes := http.NewServeMux()
	routes.Handle("GET /metrics", promhttp.HandlerFor(prometheus.Gatherers{own, registry}, promhttp.HandlerOpts{MaxRequestsInFlight: 8}))
	routes.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "alive") })
	routes.HandleFunc("GET /readyz", ready)
	server := &http.Server{Handler: routes, ReadTimeout: 10 * time.Second, WriteTimeout: 30 * time.Second, IdleTimeout: 2 * time.Minute}
	go func() { _ = server.Serve(listener) }() // it ends only by Close
	return listener.Addr(), func() { _ = server.Close() }, nil
}
