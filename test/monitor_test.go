package test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/natstest"
	"github.com/sandstate/sandstate/schemas"
)

func TestDaemonsShowTheirHealthAndMetrics(t *testing.T) {
	w := newWorld(t, 1)
	ports := []string{fmt.Sprint(natstest.Port(t)), fmt.Sprint(natstest.Port(t))}
	a := w.host("a", "--http", ports[0], "--log-format", "json")
	w.projector("--http", "127.0.0.1:"+ports[1])
	get := func(port, path string) string {
		reply, err := http.Get("http://127.0.0.1:" + port + path)
		require.NoError(t, err)
		defer reply.Body.Close()
		body, err := io.ReadAll(reply.Body)
		require.NoError(t, err)
		return fmt.Sprint(reply.StatusCode, " ", string(body))
	}
	awaitBoth := func(status string) {
		for _, port := range ports {
			await(t, "readiness to be "+status, func() bool { return strings.HasPrefix(get(port, "/readyz"), status) })
			require.Equal(t, "200 alive\n", get(port, "/healthz"))
		}
	}
	awaitBoth("200")
	w.memory("notes").put("key", "value")
	requireCode(t, schemas.CodeNotFound, failureOf(w.box("absent").Get(w.ctx)))
	w.request("sandstate.cmd.default.made.up.verb", "")
	metrics := get(ports[0], "/metrics")
	for _, series := range []string{
		`sandstate_commands_total{code="ok",kind="store",verb="put"} `, `sandstate_commands_total{code="not_found",kind="sandbox",verb="get"} `,
		`sandstate_commands_total{code="invalid",kind="unknown",verb="unknown"} 1`, `sandstate_host_sandboxes{host="a"} 0`, "go_goroutines ",
	} {
		require.Contains(t, metrics, series)
	}
	await(t, "the projector to count", func() bool { return !strings.Contains(get(ports[1], "/metrics"), "sandstate_projected_events_total 0") })

	w.killNATS()
	awaitBoth("503")
	w.startNATS()
	awaitBoth("200")
	for line := range strings.Lines(a.output()) {
		require.True(t, line == "ready\n" || json.Valid([]byte(line)), line)
	}
}
