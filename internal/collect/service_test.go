package collect_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/manifest"
	"github.com/sandstate/sandstate/internal/natstest"
	"github.com/sandstate/sandstate/internal/record"
	"github.com/sandstate/sandstate/schemas"
)

func TestASnapshotWithoutMemoryKeepsWhatItsServicesAreStartedFrom(t *testing.T) {
	natstest.Each(t, func(t *testing.T, c *natstest.Cluster) {
		w := newWorld(t, c)
		web := w.create("web", schemas.Snapshot{}).start()
		snapshot := web.upload()
		m, err := manifest.Get(w.ctx, w.Store, snapshot.Manifest)
		require.NoError(t, err)
		for _, restart := range []bool{true, false} {
			id, err := record.PutRequest(w.ctx, w.Store, web.tag(), record.Request{})
			require.NoError(t, err)
			m.Processes = append(m.Processes, manifest.Process{Record: id, Restart: restart})
		}
		snapshot.Manifest, err = manifest.Put(w.ctx, w.Store, web.tag(), m)
		require.NoError(t, err)
		snapshot.Memory = false
		web.do(web.State.Stop(&snapshot))

		w.collect()
		require.Equal(t, []bool{true, false}, []bool{w.has(m.Processes[0].Record), w.has(m.Processes[1].Record)})
	})
}
