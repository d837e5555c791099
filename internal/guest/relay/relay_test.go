package relay_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/guest/relay"
	"github.com/sandstate/sandstate/internal/guestproto"
)

func TestACallGoesToEachNewHostUntilOneAnswers(t *testing.T) {
	r, reply, done := relay.New(), httptest.NewRecorder(), make(chan struct{})
	go func() {
		defer close(done)
		r.Handler().ServeHTTP(reply, httptest.NewRequest(http.MethodPost, "/store/notes/put", strings.NewReader("{}")))
	}()
	first, err := r.Exchange(t.Context(), guestproto.Exchange{Epoch: 5, Attempt: 3})
	require.NoError(t, err)
	second, err := r.Exchange(t.Context(), guestproto.Exchange{Epoch: 9})
	require.NoError(t, err)
	require.Equal(t, first, second)
	require.NotEmpty(t, first.Command.Key)

	_, err = r.Exchange(t.Context(), guestproto.Exchange{Epoch: 5, Attempt: 4})
	require.ErrorContains(t, err, "later session")
	ctx, cancel := context.WithCancel(t.Context())
	go func() { <-done; cancel() }()
	_, err = r.Exchange(ctx, guestproto.Exchange{Epoch: 10, Answer: &guestproto.Answer{ID: first.ID, Reply: &guestproto.Reply{Status: 409, Body: []byte("no")}}})
	require.ErrorIs(t, err, context.Canceled, "an answered call is not handed out again")
	require.Equal(t, 409, reply.Code)
	require.Equal(t, "no", reply.Body.String())
}

func TestWhatNoHostCouldTakeIsRefusedInTheGuest(t *testing.T) {
	for status, req := range map[int]*http.Request{
		405: httptest.NewRequest(http.MethodDelete, "/store/notes/key", nil),
		400: httptest.NewRequest(http.MethodGet, "/store/notes/get?key=a", nil),
		413: httptest.NewRequest(http.MethodPost, "/store/notes/put", strings.NewReader(strings.Repeat(" ", guestproto.MaxCommand+1))),
	} {
		reply := httptest.NewRecorder()
		relay.New().Handler().ServeHTTP(reply, req)
		require.Equal(t, status, reply.Code)
		require.Contains(t, reply.Body.String(), `{"error":{"code":`)
	}
}
