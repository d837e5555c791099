package logtest

import (
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
)

// LateConsumers is a Filter for what a client sends. The first pulls from each consumer find
// nobody there, as when the client's server has yet to hear of one made on another.
func LateConsumers(t testing.TB, js jetstream.JetStream, misses int) Filter {
	pulls, configs := map[string]int{}, map[string]jetstream.ConsumerConfig{}
	return func(subject string, _ []byte) bool {
		rest, ok := strings.CutPrefix(subject, "$JS.API.CONSUMER.MSG.NEXT.")
		if !ok {
			return true
		}
		stream, name, _ := strings.Cut(rest, ".")
		switch pulls[name]++; pulls[name] {
		case 1:
			consumer, err := js.Consumer(t.Context(), stream, name)
			if assert.NoError(t, err) {
				configs[name] = consumer.CachedInfo().Config
				assert.NoError(t, js.DeleteConsumer(t.Context(), stream, name))
			}
		case misses + 1:
			_, err := js.CreateConsumer(t.Context(), stream, configs[name])
			assert.NoError(t, err)
		}
		return true
	}
}
