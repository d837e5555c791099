package protocol_test

import (
	"reflect"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/fuzztest"
	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/schemas"
)

// Hosts pass on a command's own bytes, but clients send what they have normalized.
func FuzzACommandIsRefusedWithACodeOrAcceptedAgain(f *testing.F) {
	fuzztest.Seed(f, 600,
		[]byte(`{"image":"tiny","cpus":2,"memory":"1.5GiB","idle":"5m","egress":["*.a.example","10.0.0.0/8"],"env":{"A":"b"},"volumes":[{"volume":"v","path":"/v"}]}`),
		[]byte(`{"argv":["sh","-c","true"],"timeout":1.5,"stdin_base64":"aGk=","terminal":{"rows":24,"cols":80}}`),
		[]byte(`{"path":"/a/b","data":"text","offset":4,"transfer":"t","more":true}`),
		[]byte(`{"key":"k","value":"v","ttl":"7d","if_revision":3}`),
		[]byte(`{"workflow":"w","input":{"a":[1,2,{"b":null}]},"labels":{"a":"b"}}`),
		[]byte(`{"sandboxes":3,"memory":"2g"}`))
	f.Fuzz(func(t *testing.T, body []byte) {
		for _, v := range protocol.Verbs {
			request, again := reflect.New(v.Request).Interface(), reflect.New(v.Request).Interface()
			err := protocol.Decode(body, request)
			if err == nil {
				err = protocol.Normalize(request)
			}
			if err != nil {
				require.Contains(t, []schemas.Code{schemas.CodeInvalid, schemas.CodeTooLarge}, schemas.CodeOf(err), "%s %s: %v", v.Kind, v.Name, err)
				require.Less(t, len(err.Error()), 4096)
				continue
			}
			sent, err := protocol.Marshal(request)
			require.NoError(t, err)
			require.NoError(t, protocol.Decode(sent, again), "%s %s: %s", v.Kind, v.Name, sent)
			require.NoError(t, protocol.Normalize(again), "%s %s: %s", v.Kind, v.Name, sent)
		}
	})
}
