package install_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/guestos"
	"github.com/sandstate/sandstate/internal/install"
	"github.com/sandstate/sandstate/internal/natstest"
	"github.com/sandstate/sandstate/schemas"
)

const bucket0, bucket1 = "OBJ_sandstate-blobs-0", "OBJ_sandstate-blobs-1"

type notes []string

func (*notes) Step(string)                       {}
func (*notes) Bytes(string, int64, int64)        {}
func (n *notes) Note(format string, args ...any) { *n = append(*n, fmt.Sprintf(format, args...)) }

func configs(t *testing.T, js jetstream.JetStream) map[string]jetstream.StreamConfig {
	all := map[string]jetstream.StreamConfig{}
	list := js.ListStreams(t.Context())
	for info := range list.Info() {
		all[info.Config.Name] = info.Config
	}
	require.NoError(t, list.Err())
	return all
}

func TestRunningAgainChangesOnlyWhatIsAsked(t *testing.T) {
	natstest.Each(t, func(t *testing.T, c *natstest.Cluster) {
		js := c.Connect()
		run := func(o install.Options) map[string]jetstream.StreamConfig {
			require.NoError(t, install.Storage(t.Context(), js, o, new(notes)))
			return configs(t, js)
		}
		first := run(install.Options{Replicas: c.Replicas})
		assert.Positive(t, first[bucket0].MaxBytes)
		assert.Equal(t, first, run(install.Options{}))

		assert.EqualValues(t, 8<<20, run(install.Options{MaxBytes: 8 << 20})[bucket0].MaxBytes)
		assert.EqualValues(t, 16<<20, run(install.Options{MaxBytes: 16 << 20})[bucket0].MaxBytes)
		err := install.Storage(t.Context(), js, install.Options{MaxBytes: 1 << 60}, new(notes))
		assert.Equal(t, schemas.CodeStorageFull, schemas.CodeOf(err), err)

		last := run(install.Options{Bucket: 1, MaxBytes: 4 << 20})
		assert.EqualValues(t, 16<<20, last[bucket0].MaxBytes)
		assert.EqualValues(t, 4<<20, last[bucket1].MaxBytes)
		for name, config := range last {
			assert.Equal(t, c.Replicas, config.Replicas, name)
		}
	})
}

func TestFullBucketLeavesRoomForTheLog(t *testing.T) {
	const limit = 4 << 20
	for name, config := range map[string]string{
		"server":  `jetstream { max_file_store: 4MB }`,
		"account": `jetstream {}; no_auth_user: u; accounts { A { users: [{user: u, password: p}], jetstream { max_file: 4MB } } }`,
		"stream":  `jetstream {}; no_auth_user: u; accounts { A { users: [{user: u, password: p}], jetstream { disk_max_stream_bytes: 4MB } } }`,
	} {
		t.Run(name, func(t *testing.T) {
			opts := &server.Options{}
			require.NoError(t, opts.ProcessConfigString(config))
			opts.Host, opts.Port, opts.StoreDir, opts.NoLog, opts.NoSigs = "127.0.0.1", server.RANDOM_PORT, t.TempDir(), true, true
			s, err := server.NewServer(opts)
			require.NoError(t, err)
			s.Start()
			defer s.WaitForShutdown()
			defer s.Shutdown()
			require.True(t, s.ReadyForConnections(time.Minute))
			conn, err := nats.Connect(s.ClientURL())
			require.NoError(t, err)
			defer conn.Close()
			js, err := jetstream.New(conn)
			require.NoError(t, err)

			require.NoError(t, install.Storage(t.Context(), js, install.Options{}, new(notes)))
			assert.InDelta(t, 0.72, float64(configs(t, js)[bucket0].MaxBytes)/limit, 0.081)
			for err == nil {
				_, err = js.Publish(t.Context(), "$O.sandstate-blobs-0.C.filler", make([]byte, 64<<10))
			}
			require.ErrorContains(t, err, "maximum bytes")
			_, err = js.Publish(t.Context(), "sandstate.log.default.sandbox.web", make([]byte, 256<<10))
			require.NoError(t, err)
			require.NoError(t, install.Storage(t.Context(), js, install.Options{}, new(notes)))
		})
	}
}

func TestImagesAreUploadedOnce(t *testing.T) {
	js := natstest.Start(t, 1).Connect()
	require.NoError(t, install.Storage(t.Context(), js, install.Options{}, new(notes)))
	file := func(name string) string {
		path := filepath.Join(t.TempDir(), name)
		require.NoError(t, os.WriteFile(path, []byte(name), 0o600))
		return path
	}
	assets := guestos.Assets{Arch: "amd64", Kernel: file("k"), Initrd: file("i"), Images: map[string]string{"base": file("b"), "tiny": file("t")}}
	var said notes
	require.NoError(t, install.Images(t.Context(), js, assets, []string{"tiny"}, &said))
	require.NoError(t, install.Images(t.Context(), js, assets, nil, &said))
	assert.Equal(t, notes{"image tiny is uploaded", "image base is uploaded", "image tiny is up to date"}, said)
	assert.Equal(t, schemas.CodeNotFound, schemas.CodeOf(install.Images(t.Context(), js, assets, []string{"huge"}, &said)))
}
