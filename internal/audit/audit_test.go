package audit

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/internal/logtest"
	"github.com/sandstate/sandstate/internal/natstest"
	"github.com/sandstate/sandstate/internal/streams"
	"github.com/sandstate/sandstate/schemas"
)

// site is a NATS with a log, and a signer's folder.
type site struct {
	t    *testing.T
	js   jetstream.JetStream
	dir  string
	stop func()
}

func newSite(t *testing.T, c *natstest.Cluster) *site {
	s := &site{t: t, js: c.Connect(), dir: t.TempDir(), stop: func() {}}
	require.NoError(t, streams.Create(t.Context(), s.js, c.Replicas))
	t.Cleanup(func() { s.stop() })
	s.restart()
	return s
}

func (s *site) restart() {
	s.stop()
	signer, err := NewSigner(s.js, s.dir, slog.New(slog.DiscardHandler))
	require.NoError(s.t, err)
	s.stop, err = signer.Start(context.Background())
	require.NoError(s.t, err)
}

// write appends an event with some text to each of the named sandboxes, in turn.
func (s *site) write(namespace, text string, names ...string) {
	log := events.NewLog(s.js, func(int, events.Event) (int, error) { return 0, nil })
	for _, name := range names {
		v, err := log.Load(s.t.Context(), schemas.Address{Namespace: namespace, Kind: schemas.KindSandbox, Name: name})
		require.NoError(s.t, err)
		_, err = log.Append(s.t.Context(), v, events.Event{Type: "noted", Data: fmt.Appendf(nil, `{"text":%q}`, text)})
		require.NoError(s.t, err)
	}
}

func (s *site) ask(namespace string) (h schemas.AuditHead, err error) {
	require.Eventually(s.t, func() bool {
		h, err = Ask(s.t.Context(), s.js.Conn(), namespace)
		return schemas.CodeOf(err) != schemas.CodeUnavailable
	}, time.Minute, 10*time.Millisecond)
	return h, err
}

func (s *site) head() *Head {
	wire, err := s.ask("acme")
	require.NoError(s.t, err)
	h, err := ParseHead([]byte(wire.Note))
	require.NoError(s.t, err)
	return &h
}

// trail returns an export's opening and seals, and then its events.
func (s *site) trail() (front, records []string) {
	var file strings.Builder
	require.NoError(s.t, Direct{s.js, "acme"}.ExportAudit(s.t.Context(), &file))
	lines := slices.Collect(strings.Lines(file.String()))
	first := slices.IndexFunc(lines, func(l string) bool { return strings.HasPrefix(l, `{"subject"`) })
	return lines[:first:first], lines[first:]
}

func verify(trust Trust, parts ...[]string) (Report, error) {
	return Verify(strings.NewReader(strings.Join(slices.Concat(parts...), "")), trust)
}

var history = strings.Fields("web db web db web db")

func TestEveryKindOfTamperingIsCaughtAndItsFirstEventNamed(t *testing.T) {
	t.Parallel()
	honest, forger := newSite(t, natstest.Start(t, 1)), newSite(t, natstest.Start(t, 1))
	empty := honest.head()
	honest.write("acme", "true", history[:2]...)
	early := honest.head()
	earlyFront, _ := honest.trail()
	honest.write("other", "apart", "web")
	honest.write("acme", "true", history[2:]...)
	kept := Trust{Head: honest.head()}
	front, e := honest.trail()
	forger.write("acme", "false", history...)
	forgedHead := forger.head()
	forgedFront, forged := forger.trail()

	report, err := verify(Trust{Head: early}, front, e)
	require.NoError(t, err)
	require.Equal(t, Report{Namespace: "acme", Events: 6, Signed: 6, Kept: 2, Keys: []string{early.key}, Pinned: true}, report)
	report, err = verify(Trust{}, forgedFront, forged)
	require.NoError(t, err, "nothing but a kept head or key can tell a whole forgery")
	require.False(t, report.Pinned)
	report, err = verify(Trust{Head: early}, earlyFront, forgedFront[1:], e)
	require.NoError(t, err)
	require.Equal(t, []any{uint64(2), []string{forgedHead.key}}, []any{report.Signed, report.Others}, "a stranger vouches for nothing")

	changed := func(i int) []string { return []string{strings.Replace(e[i], "true", "trve", 1)} }
	// Go takes the last of a field that is given twice, in any case. Other readers would show the forged one.
	_, forgedField, _ := strings.Cut(strings.TrimSuffix(forged[0], "}\n"), ",")
	twofold := strings.Replace(e[0], `"event":`, forgedField+`,"Event":`, 1)
	newer := strings.Replace(e[2], `"formatversion":1`, `"formatversion":3`, 1)
	for name, c := range map[string]struct {
		trust Trust
		trail [][]string
		want  string
	}{
		"a changed byte":                {Trust{}, [][]string{front, e[:2], changed(2), e[3:]}, `event 3 (sandbox "web", sequence 2) is not the one`},
		"a changed last event":          {Trust{}, [][]string{front, e[:5], changed(5)}, `event 6 (sandbox "db", sequence 3) is not the one`},
		"a reordering across logs":      {Trust{}, [][]string{front, e[:2], {e[3], e[2]}, e[4:]}, `event 3 (sandbox "db", sequence 2) is not the one`},
		"a reordering within a log":     {Trust{}, [][]string{front, e[:2], {e[4], e[3], e[2], e[5]}}, `event 3 (sandbox "web", sequence 2) breaks its chain`},
		"a gap":                         {Trust{}, [][]string{front, e[:3], e[4:]}, `event 4 (sandbox "web", sequence 3) is not the one`},
		"a repeat":                      {Trust{}, [][]string{front, e, e[5:]}, `event 7 (sandbox "db", sequence 4) breaks its chain`},
		"a cut tail":                    {Trust{}, [][]string{front, e[:4]}, "event 5 is missing"},
		"a tail cut with its seals":     {kept, [][]string{earlyFront, e[:2]}, "event 3 is missing"},
		"half a line":                   {kept, [][]string{front, e[:5], {e[5][:99]}}, "where event 6 is due"},
		"everything removed":            {kept, [][]string{front[:1]}, "event 1 is missing"},
		"a removed sandbox":             {kept, [][]string{front, {e[0], e[2], e[4]}}, `event 2 (sandbox "web", sequence 2) is not the one`},
		"a rewrite":                     {Trust{}, [][]string{front, forged}, `event 1 (sandbox "web", sequence 1) is not the one`},
		"a rewrite without seals":       {kept, [][]string{front[:1], forged}, `the events from 1 to event 6`},
		"no seals and no head":          {Trust{}, [][]string{front[:1], forged}, "nobody has signed"},
		"a rewrite that is signed":      {kept, [][]string{forgedFront, forged}, "wrong key: " + forgedHead.key},
		"a rewrite after an empty head": {Trust{Head: empty}, [][]string{forgedFront, forged}, "wrong key: " + forgedHead.key},
		"no seals after an empty head":  {Trust{Head: empty}, [][]string{front[:1], forged}, "nobody has signed"},
		"a line with two events":        {kept, [][]string{front, {twofold}, e[1:]}, "where event 1 is due"},
		"an event beside a seal":        {kept, [][]string{front, {"{" + forgedField + "," + front[1][1:]}, e}, "where event 1 is due"},
		"a changed format":              {kept, [][]string{front, e[:2], {newer}, e[3:]}, `event 3 (sandbox "web", sequence 2) is not the one`},
		"a wrong key":                   {Trust{Keys: []string{forgedHead.key}}, [][]string{front, e}, "wrong key: " + early.key},
		"a head of another key":         {Trust{Head: forgedHead, Keys: []string{early.key}}, [][]string{front, e}, "another key"},
		"an event of another":           {kept, [][]string{front, e, {strings.Replace(e[0], "log.acme", "log.other", 1)}}, "no log of this namespace"},
		"a seal that nobody has made":   {kept, [][]string{front, {`{"seal":"AAAA"}` + "\n"}, e}, "is bad"},
	} {
		_, err := verify(c.trust, c.trail...)
		require.Equal(t, schemas.CodeCorrupt, schemas.CodeOf(err), "%s: %v", name, err)
		require.ErrorContains(t, err, c.want, name)
	}

	// It does not matter which byte is changed.
	whole := strings.TrimSpace(strings.Join(e, ""))
	for i := range whole {
		edited := []byte(whole)
		edited[i] ^= 1
		_, err := verify(kept, front, []string{string(edited)})
		require.Error(t, err, "byte %d", i)
	}
}

func TestASignerRefusesALogThatDoesNotExtendItsLastHead(t *testing.T) {
	t.Parallel()
	natstest.Each(t, func(t *testing.T, c *natstest.Cluster) {
		s := newSite(t, c)
		s.write("other", "apart", "web")
		s.write("acme", "true", history...)
		kept := s.head()
		s.restart()
		require.Equal(t, kept, s.head())

		for _, tamper := range []func(){
			func() {
				logtest.Remove(t, s.js, schemas.Address{Namespace: "acme", Kind: schemas.KindSandbox, Name: "db"}, 3)
			},
			func() { s.write("acme", "false", "db", "db") },
		} {
			s.stop()
			tamper()
			s.restart()
			_, err := s.ask("acme")
			require.ErrorContains(t, err, "does not extend the 6 events")
			_, err = s.ask("other")
			require.NoError(t, err)
		}
		front, e := s.trail()
		_, err := verify(Trust{}, front, e)
		require.ErrorContains(t, err, `event 6 (sandbox "db", sequence 3) is not the one`)

		s.stop()
		require.NoError(t, os.Remove(filepath.Join(s.dir, headsDir, "acme")))
		s.restart()
		require.Equal(t, []any{uint64(7), kept.key}, []any{s.head().events, s.head().key})
	})
}

func TestANewKeySealsWhatTheOldOneHad(t *testing.T) {
	t.Parallel()
	s := newSite(t, natstest.Start(t, 1))
	s.write("acme", "true", history...)
	old := s.head()
	require.NoError(t, os.Remove(filepath.Join(s.dir, keyFile)))
	s.restart()
	renewed := s.head()
	require.NotEqual(t, old.key, renewed.key)
	front, e := s.trail()
	for _, trust := range []Trust{{Head: old}, {Head: renewed}, {Keys: []string{renewed.key}}} {
		report, err := verify(trust, front, e)
		require.NoError(t, err)
		require.EqualValues(t, 6, report.Signed)
	}
}

func TestNothingIsSignedOrExportedOfALogThatIsNoLongerThere(t *testing.T) {
	t.Parallel()
	s, ctx := newSite(t, natstest.Start(t, 1)), t.Context()
	s.stop()
	s.write("acme", "true", history...)
	// This one has read the log, and has yet to notice what follows.
	signer, err := NewSigner(s.js, s.dir, slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	require.NoError(t, signer.read(ctx, logtest.Messages(t, s.js, schemas.LogStream), 6))

	logtest.Renumber(t, s.js, func(m *streams.Message) bool { return m.Sequence <= 4 })
	_, err = signer.head(ctx, "acme")
	require.ErrorContains(t, err, "the log has been replaced")

	restoring := streams.LogConfig(1)
	restoring.Metadata = map[string]string{streams.Restoring: "backup"}
	_, err = s.js.UpdateStream(ctx, restoring)
	require.NoError(t, err)
	_, err = signer.head(ctx, "acme")
	require.ErrorIs(t, err, streams.ErrRestoring)
	_, err = Export(ctx, s.js, "acme", "")
	require.ErrorIs(t, err, streams.ErrRestoring)
	require.Empty(t, logtest.Messages(t, s.js, streams.Seals))
}

func TestAnExportKeepsEveryByteAcrossPieces(t *testing.T) {
	t.Parallel()
	s := newSite(t, natstest.Start(t, 1))
	s.write("acme", strings.Repeat("<é>", 200_000), "web", "web")
	s.write("acme", "small", "web")
	kept := s.head()
	front, e := s.trail()
	report, err := verify(Trust{Head: kept}, front, e)
	require.NoError(t, err)
	require.Equal(t, uint64(3), report.Signed)

	_, err = s.js.PublishMsg(t.Context(), &nats.Msg{Subject: "sandstate.log.acme.sandbox.web", Data: []byte("not\n\xffjson")})
	require.NoError(t, err)
	front, e = s.trail()
	_, err = verify(Trust{Head: kept}, front, e)
	require.ErrorContains(t, err, `event 4 (sandbox "web", sequence 4) breaks its chain`)

	for _, after := range []string{"x", "0.0.0.0", "3.0.0.0", "2.1.-1.9"} {
		_, err = Export(t.Context(), s.js, "acme", after)
		require.Equal(t, schemas.CodeInvalid, schemas.CodeOf(err), after)
	}
}

func TestAHeadSurvivesEditorsAndNoChange(t *testing.T) {
	k, err := loadKey(t.TempDir())
	require.NoError(t, err)
	h, err := k.sign("acme", tally{}.after("subject", []byte("event")), nil)
	require.NoError(t, err)
	wire, err := json.MarshalIndent(h.Describe(), "", " ")
	require.NoError(t, err)
	for _, saved := range [][]byte{
		wire, bytes.TrimSpace(h.note), slices.Concat([]byte("\ufeff"), h.note, []byte("\n\n")), bytes.ReplaceAll(h.note, []byte("\n"), []byte(" \r\n")),
	} {
		read, err := ParseHead(saved)
		require.NoError(t, err, "%q", saved)
		require.Equal(t, h.Describe(), read.Describe())
	}
	for code, saved := range map[schemas.Code][][]byte{
		schemas.CodeInvalid:      {nil, []byte("{}"), []byte("hello")},
		schemas.CodeIncompatible: {bytes.Replace(h.note, []byte("head 1"), []byte("head 2"), 1)},
		schemas.CodeCorrupt:      {bytes.Replace(h.note, []byte("events 1"), []byte("events 0"), 1), bytes.Replace(wire, []byte(`"events": 1`), []byte(`"events": 0`), 1)},
	} {
		for _, data := range saved {
			_, err := ParseHead(data)
			require.Equal(t, code, schemas.CodeOf(err), "%q", data)
		}
	}
}

func TestThePrivateKeyIsNeverShown(t *testing.T) {
	dir := t.TempDir()
	k, err := loadKey(dir)
	require.NoError(t, err)
	public, err := ParseKey(filepath.Join(dir, publicFile))
	require.NoError(t, err)
	require.Equal(t, k.public, public)
	_, err = ParseKey(filepath.Join(dir, keyFile))
	require.EqualError(t, err, "that is not a public key: give the line in a projector's audit.pub, or that file")

	require.NoError(t, os.WriteFile(filepath.Join(dir, keyFile), []byte("PRIVATE+KEY+cut"), 0o600))
	_, err = loadKey(dir)
	require.Equal(t, schemas.CodeCorrupt, schemas.CodeOf(err))
}
