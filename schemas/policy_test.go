package schemas_test

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/schemas"
)

func TestPoliciesReadAsPeopleWriteThemAndSurviveJSON(t *testing.T) {
	for body, want := range map[string]schemas.SetRequest{
		`{"idle":"5 min","standby":"7d"}`:         {Idle: schemas.Idle(5 * time.Minute), Standby: schemas.Standby(168 * time.Hour)},
		`{"idle":90,"standby":null}`:              {Idle: schemas.Idle(90 * time.Second)},
		`{"idle":" Never ","standby":"FOREVER"}`:  {Idle: schemas.IdleNever, Standby: schemas.StandbyForever},
		`{"idle":"forever","standby":"never"}`:    {Idle: schemas.IdleNever, Standby: schemas.StandbyForever},
		`{"egress":["example.org","10.0.0.0/8"]}`: {Egress: "example.org,10.0.0.0/8"},
		`{"egress":[]}`:                           {Egress: schemas.EgressNone},
		`{"egress":null}`:                         {},
	} {
		var got, again schemas.SetRequest
		require.NoError(t, json.Unmarshal([]byte(body), &got), body)
		require.Equal(t, want, got, body)
		data, err := json.Marshal(got)
		require.NoError(t, err)
		require.NoError(t, json.Unmarshal(data, &again))
		require.Equal(t, want, again, body)
	}
	// A standby of none could mean that it is stopped at once, or never.
	for _, body := range []string{`{"idle":0}`, `{"idle":"-5m"}`, `{"idle":"10ms"}`, `{"standby":"none"}`, `{"standby":"off"}`, `{"egress":7}`, `{"egress":""}`} {
		require.Equal(t, schemas.CodeInvalid, schemas.CodeOf(json.Unmarshal([]byte(body), new(schemas.SetRequest))), body)
	}
}
