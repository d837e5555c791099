package test

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/schemas"
)

func TestSetChangesTheEnvironmentOnceAndKeepsValuesOutOfTheLog(t *testing.T) {
	skipIfShort(t)
	eachSize(t, func(t *testing.T, w *world) {
		w.host("a")
		w.host("b")
		web := w.create("web", schemas.CreateRequest{Env: map[string]string{"KEPT": "1", "GONE": "2"}})
		req, key := schemas.SetRequest{Env: map[string]string{"TOKEN": "hunter2"}, RemoveEnv: []string{"GONE"}}, client.IdempotencyKey("k")
		first, err := web.Set(w.ctx, req, key)
		require.NoError(t, err)
		require.Equal(t, []string{"KEPT", "TOKEN"}, first.EnvNames)
		const show = "echo $KEPT,$GONE,$TOKEN"
		require.Equal(t, "1,,hunter2", web.sh(show))

		web.pause()
		require.Equal(t, schemas.StatePaused, web.set(schemas.SetRequest{Env: map[string]string{"TOKEN": "hunter3"}}).State)
		again, err := web.Set(w.ctx, req, key)
		require.NoError(t, err)
		require.Equal(t, first, again)
		req.Env["TOKEN"] = "other"
		_, err = web.Set(w.ctx, req, key)
		requireCode(t, schemas.CodeConflict, err)
		w.collect()
		require.Equal(t, "1,,hunter3", web.sh(show))

		before := web.set(schemas.SetRequest{RemoveEnv: []string{"KEPT", "TOKEN"}})
		require.Equal(t, before, web.set(schemas.SetRequest{RemoveEnv: []string{"KEPT"}, Idle: before.Idle}), "it changes nothing")
		require.Equal(t, ",,", web.sh(show))
		for _, e := range web.history() {
			require.NotContains(t, string(e.JSON()), "hunter")
			require.False(t, e.Type == schemas.EventConfigured && e.Spec.Env != "" && e.Key.Digest != "", "a guess could be checked against event %d", e.Sequence)
		}
	})
}

func TestAResizedSandboxBootsLargerAndItsOldMemoryKeepsItsSize(t *testing.T) {
	skipIfShort(t)
	w := newWorld(t, 1)
	w.host("a")
	web := w.create("web", schemas.CreateRequest{})
	web.startCounter()
	web.sh(step)
	web.checkpoint("small")
	out, err := w.try("set", "web", "--memory", "512m")
	require.Error(t, err)
	require.Contains(t, out, "only while it is stopped")

	web.stop()
	w.must("set", "web", "--cpus", "2", "--memory", "512m", "--disk", "3G")
	requireLarger := func() {
		t.Helper()
		require.Equal(t, "2", web.sh("nproc"))
		for script, least := range map[string]int{"awk '/MemTotal/ {print $2}' /proc/meminfo": 400 << 10, "df -k / | awk 'END {print $2}'": 2500 << 10} {
			kib, err := strconv.Atoi(web.sh(script))
			require.NoError(t, err)
			require.Greater(t, kib, least, script)
		}
	}
	requireLarger()

	w.must("verify", "web", "small")
	w.must("fork", "web", "child", "--at", "small")
	w.box("child").requireSteps(1)
	require.EqualValues(t, 256<<20, w.box("child").get().Memory)

	web.sh("rm steps")
	require.Contains(t, w.must("rollback", "web", "small"), "resized")
	require.Equal(t, "1", web.sh("cat steps"))
	requireLarger()
}
