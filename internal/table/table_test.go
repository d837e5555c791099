package table_test

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/sandstate/sandstate/internal/logtest"
	"github.com/sandstate/sandstate/internal/lsm"
	"github.com/sandstate/sandstate/internal/natstest"
	"github.com/sandstate/sandstate/internal/storetest"
	"github.com/sandstate/sandstate/internal/table"
	"github.com/sandstate/sandstate/internal/table/tabletest"
	"github.com/sandstate/sandstate/schemas"
)

var address = schemas.Address{Namespace: "default", Kind: schemas.KindStore, Name: "notes"}

type host struct {
	*table.Tables
	t *testing.T
}

func newHost(t *testing.T, js jetstream.JetStream) host { return host{tabletest.Host(t, js), t} }

func created(t *testing.T, c *natstest.Cluster) (jetstream.JetStream, host) {
	js := tabletest.Install(t, c)
	h := newHost(t, js)
	_, err := h.Create(t.Context(), address, table.Cause{})
	require.NoError(t, err)
	return js, h
}

func (h host) commit(cause table.Cause, change func(*table.Tx) error) (uint64, error) {
	return table.Commit(h.t.Context(), h.Tables, address, cause, func(tx *table.Tx) (uint64, error) {
		d := &schemas.StoreEvent{Key: "any"}
		tx.Announce(schemas.EventKeyWritten, d, &d.TableEvent)
		return tx.Revision, change(tx)
	})
}

// count adds one to a row, and leaves a row for the number that it has reached.
func (h host) count(cause table.Cause) (uint64, error) {
	return h.commit(cause, func(tx *table.Tx) error {
		row, err := tx.Get(h.t.Context(), "count")
		n := 1
		if row != nil {
			n, _ = strconv.Atoi(string(row.Value))
			n++
		}
		tx.Put(&lsm.Row{Key: "count", Value: fmt.Append(nil, n)}, &lsm.Row{Key: fmt.Sprint("n", n), Value: []byte("a secret")})
		return err
	})
}

func (h host) countTo(n int) {
	for range n {
		_, err := h.count(table.Cause{})
		require.NoError(h.t, err)
	}
}

func (h host) rows(prefix string) (int, error) {
	return table.Read(h.t.Context(), h.Tables, address, func(v *table.View) (n int, _ error) {
		for _, err := range v.Scan(h.t.Context(), lsm.Prefix(prefix)) {
			if n++; err != nil {
				return 0, err
			}
		}
		return n, nil
	})
}

func (h host) requireCount(want int) {
	h.t.Helper()
	n, err := h.rows("n")
	require.NoError(h.t, err)
	require.Equal(h.t, want, n)
}

func (h host) awaitIndex() (s table.State) {
	require.Eventually(h.t, func() bool {
		s, _ = h.State(h.t.Context(), address)
		return len(s.Index.Segments) > 0
	}, time.Minute, 10*time.Millisecond)
	return s
}

func TestHostsThatWriteAtOnceLoseNothingAndReadTheirPeersWrites(t *testing.T) {
	t.Parallel()
	natstest.Each(t, func(t *testing.T, c *natstest.Cluster) {
		js, a := created(t, c)
		b := newHost(t, js)
		var g errgroup.Group
		for _, h := range []host{a, a, b} {
			g.Go(func() (err error) {
				for i := 0; i < 200 && err == nil; i++ {
					_, err = h.count(table.Cause{})
				}
				return err
			})
		}
		require.NoError(t, g.Wait())
		a.awaitIndex()
		for i := range 10 {
			a.requireCount(600 + i)
			b.countTo(1)
		}
		newHost(t, js).requireCount(610)
		for _, m := range logtest.Messages(t, js, schemas.LogStream) {
			require.NotContains(t, string(m.Data), "a secret")
		}
	})
}

func TestAKeyOutlastsManyWritesAnIndexAndItsHost(t *testing.T) {
	t.Parallel()
	js, a := created(t, natstest.Start(t, 1))
	cause := table.Cause{Key: &schemas.Key{Hash: "key", Verb: "put", Digest: "one"}}
	first, err := a.count(cause)
	require.NoError(t, err)
	a.countTo(520)
	a.awaitIndex()
	b := newHost(t, js)
	again, err := b.count(cause)
	require.NoError(t, err)
	require.Equal(t, first, again)
	b.requireCount(521)
	cause.Key.Digest = "two"
	_, err = b.count(cause)
	require.Equal(t, schemas.CodeConflict, schemas.CodeOf(err))
}

func TestANameThatIsMadeAgainIsEmptyOnEveryHost(t *testing.T) {
	t.Parallel()
	js, a := created(t, natstest.Start(t, 1))
	b := newHost(t, js)
	a.countTo(3)
	upload, _ := table.Read(t.Context(), b.Tables, address, func(v *table.View) (u table.Upload, _ error) { u, _ = v.Upload(); return u, nil })
	_, err := a.Remove(t.Context(), address, table.Cause{})
	require.NoError(t, err)
	_, err = a.count(table.Cause{})
	require.Equal(t, schemas.CodeNotFound, schemas.CodeOf(err))
	_, err = a.Create(t.Context(), address, table.Cause{})
	require.NoError(t, err)
	a.countTo(1)
	b.countTo(1)
	b.requireCount(2)
	_, err = b.commit(table.Cause{}, func(tx *table.Tx) error { return tx.CheckUpload(upload) })
	require.Equal(t, schemas.CodeInterrupted, schemas.CodeOf(err))
}

func TestOnlyASweepGivesUpRowsAndUploads(t *testing.T) {
	t.Parallel()
	_, a := created(t, natstest.Start(t, 1))
	id, due := strings.Repeat("ab", 32), time.Now().Add(-time.Hour).Truncate(time.Second)
	var upload table.Upload
	_, err := a.commit(table.Cause{}, func(tx *table.Tx) error {
		upload, _ = tx.Upload()
		for i := range 3000 {
			key := fmt.Sprintf("n%04d%s", i, strings.Repeat("-", 20))
			tx.Put(&lsm.Row{Key: key, Objects: []string{id}})
			tx.DeleteAt(due, lsm.Only(key))
		}
		tx.Put(&lsm.Row{Key: "n-kept"})
		tx.DeleteAt(due, lsm.Only("n-kept"))
		tx.Reprieve(due, lsm.Only("n-kept"))
		return nil
	})
	require.NoError(t, err)
	needs := func() ([]string, time.Time) {
		head, err := a.Log.Load(t.Context(), address)
		require.NoError(t, err)
		ids, due, err := a.Needs(t.Context(), head)
		require.NoError(t, err)
		return ids, due
	}
	require.NoError(t, a.Sweep(t.Context(), address, due.Add(-time.Second), 0))
	ids, next := needs()
	require.Contains(t, ids, id)
	require.Equal(t, due, next)

	require.NoError(t, a.Sweep(t.Context(), address, due, upload.Sequence+1))
	a.requireCount(1)
	ids, next = needs()
	require.NotContains(t, ids, id)
	require.Zero(t, next)
	_, err = a.commit(table.Cause{}, func(tx *table.Tx) error { return tx.CheckUpload(upload) })
	require.Equal(t, schemas.CodeInterrupted, schemas.CodeOf(err))
}

func TestRepairGivesUpOnlyWhatItMustAndSaysSo(t *testing.T) {
	t.Parallel()
	js, a := created(t, natstest.Start(t, 1))
	a.countTo(512)
	a.awaitIndex()
	a.countTo(8)
	repair := func(damaged bool, want string, count int) table.State {
		t.Helper()
		if _, err := newHost(t, js).rows("n"); damaged {
			require.Equal(t, schemas.CodeCorrupt, schemas.CodeOf(err))
			require.ErrorContains(t, err, "sandstate store repair notes")
		}
		s, err := newHost(t, js).Repair(t.Context(), address, table.Cause{})
		require.NoError(t, err)
		require.Contains(t, s.Detail, want)
		newHost(t, js).requireCount(count)
		a.requireCount(count)
		return s
	}
	require.Equal(t, uint64(522), repair(false, "", 520).Sequence, "a sound table is left alone")

	logtest.Change(t, js, address, 520)
	s := repair(true, "events 520 to 522 are given up", 517)
	a.countTo(2)
	storetest.FlipByte(t, js, s.Index.Segments[0].Layer, 0)
	repair(true, "no change is lost", 519)
}

func TestDamageThatTheIndexCoversCostsNothing(t *testing.T) {
	t.Parallel()
	js, a := created(t, natstest.Start(t, 1))
	a.countTo(520)
	a.awaitIndex()
	logtest.Remove(t, js, address, 300)
	s, err := newHost(t, js).Repair(t.Context(), address, table.Cause{})
	require.NoError(t, err)
	require.Contains(t, s.Detail, "event 300 is missing; no change is lost")
	a.requireCount(520)
}

func TestRemoveWorksOnADamagedLog(t *testing.T) {
	t.Parallel()
	js, a := created(t, natstest.Start(t, 1))
	a.countTo(3)
	logtest.Remove(t, js, address, 1)
	b := newHost(t, js)
	_, err := b.Repair(t.Context(), address, table.Cause{})
	require.ErrorContains(t, err, "sandstate store rm notes")
	s, err := b.Remove(t.Context(), address, table.Cause{})
	require.NoError(t, err)
	require.False(t, s.Exists())
	_, err = b.Create(t.Context(), address, table.Cause{})
	require.NoError(t, err)
	a.requireCount(0)
}

func TestATableThatCannotStoreItsIndexStopsGrowingButStillShrinks(t *testing.T) {
	t.Parallel()
	js, a := created(t, natstest.Start(t, 1))
	blobs, err := js.Stream(t.Context(), "OBJ_sandstate-blobs-0")
	require.NoError(t, err)
	config := blobs.CachedInfo().Config
	config.MaxBytes = int64(blobs.CachedInfo().State.Bytes) + 1
	_, err = js.UpdateStream(t.Context(), config)
	require.NoError(t, err)
	for n := 0; err == nil; n++ {
		require.Less(t, n, 40, "all of these are in memory")
		_, err = a.commit(table.Cause{}, func(tx *table.Tx) error {
			tx.Put(&lsm.Row{Key: fmt.Sprint("n", n), Value: make([]byte, 512<<10)})
			return nil
		})
	}
	require.Equal(t, schemas.CodeStorageFull, schemas.CodeOf(err))
	_, err = a.commit(table.Cause{}, func(tx *table.Tx) error {
		d := &schemas.StoreEvent{Key: "any"}
		tx.Announce(schemas.EventKeyDeleted, d, &d.TableEvent)
		tx.Delete(lsm.Prefix("n"))
		return nil
	})
	require.NoError(t, err)
	a.requireCount(0)
}

func TestRepairDoesNotPassATableWhoseSecretIsDamaged(t *testing.T) {
	t.Parallel()
	js, a := created(t, natstest.Start(t, 1))
	a.countTo(1)
	s, err := a.State(t.Context(), address)
	require.NoError(t, err)
	storetest.FlipByte(t, js, s.Secret, 0)
	for _, h := range []host{a, newHost(t, js)} { // the first still has it in memory
		_, err = h.Repair(t.Context(), address, table.Cause{})
		require.Equal(t, schemas.CodeCorrupt, schemas.CodeOf(err))
		require.ErrorContains(t, err, "sandstate store rm notes")
	}
}

func TestAReadReportsNoDamageThatItCouldNotConfirm(t *testing.T) {
	t.Parallel()
	_, a := created(t, natstest.Start(t, 1))
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	_, err := table.Read(ctx, a.Tables, address, func(*table.View) (int, error) {
		cancel()
		return 0, schemas.Errorf(schemas.CodeCorrupt, "an object has been collected")
	})
	require.Error(t, err)
	require.NotEqual(t, schemas.CodeCorrupt, schemas.CodeOf(err))
}
