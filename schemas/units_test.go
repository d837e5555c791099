package schemas_test

import (
	"encoding/json"
	"flag"
	"math"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/sandstate/sandstate/schemas"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // a default, which the command line overrides
	os.Exit(m.Run())
}

func TestSizesAsPeopleTypeThem(t *testing.T) {
	for text, want := range map[string]schemas.Size{
		"0": 0, "4096": 4096, "010": 10, "100B": 100, "1 byte": 1, "4k": 4 << 10, "512m": 512 << 20, "512Mi": 512 << 20, "512MB": 512 << 20,
		"2G": 2 << 30, "2GiB": 2 << 30, "2gb": 2 << 30, " 1.5 GiB\r\n": 3 << 29, "2\u00a0G": 2 << 30, ".5g": 1 << 29, "1.T": 1 << 40,
		"0.1k": 102, "9223372036854775807": math.MaxInt64,
	} {
		got, err := schemas.ParseSize(text)
		require.NoError(t, err, text)
		require.Equal(t, want, got, text)
	}
	for _, text := range []string{"", "G", ".", "-1G", "1,5G", "1.2.3", "2GG", "2ib", "1G 512m", "0x10", "1/2", "NaN", "8192P", "9223372036854775808"} {
		_, err := schemas.ParseSize(text)
		require.Equal(t, schemas.CodeInvalid, schemas.CodeOf(err), text)
		require.ErrorContains(t, err, `"`+text+`"`)
	}
}

func TestSizesPrintInTheirLargestUnit(t *testing.T) {
	for size, want := range map[schemas.Size]string{0: "0B", 1023: "1023B", 1024: "1KiB", 3 << 29: "1.5GiB", 10 << 40: "10TiB", -1 << 20: "-1MiB"} {
		require.Equal(t, want, size.String())
	}
}

func TestDurationsAsPeopleTypeThem(t *testing.T) {
	const day = 24 * time.Hour
	for text, want := range map[string]time.Duration{
		"0": 0, "90": 90 * time.Second, "0.25": time.Second / 4, "90s": 90 * time.Second, "1h30m": 90 * time.Minute, "1h 30m": 90 * time.Minute,
		"1.5H": 90 * time.Minute, "7d": 7 * day, "1w1d": 8 * day, "2 hours": 2 * time.Hour, "5 min\r\n": 5 * time.Minute,
		"250ms": time.Second / 4, "3µs": 3000, "3us": 3000,
	} {
		got, err := schemas.ParseDuration(text)
		require.NoError(t, err, text)
		require.Equal(t, want, time.Duration(got), text)
	}
	for _, text := range []string{"", "s", "-5s", "1h30", "1 2", "1:30", "1mo", "1y", "1.2.3s", "soon", "106752d", "100000d100000d"} {
		_, err := schemas.ParseDuration(text)
		require.Equal(t, schemas.CodeInvalid, schemas.CodeOf(err), text)
		require.ErrorContains(t, err, `"`+text+`"`)
	}
}

type units struct {
	Size     schemas.Size
	Duration schemas.Duration
}

func TestJSONTakesNumbersAndStrings(t *testing.T) {
	for text, want := range map[string]units{
		`{"Size":"2G","Duration":"1m"}`:    {2 << 30, schemas.Duration(time.Minute)},
		`{"Size":1024,"Duration":1.5}`:     {1024, schemas.Duration(1500 * time.Millisecond)},
		`{"Size":1e9,"Duration":1e-05}`:    {1e9, 10_000},
		`{"Size":1024.0,"Duration":1e-30}`: {1024, 0},
		`{"Size":null,"Duration":null}`:    {},
	} {
		var got units
		require.NoError(t, json.Unmarshal([]byte(text), &got), text)
		require.Equal(t, want, got, text)
	}
	for _, value := range []string{`-1`, `true`, `[1]`, `{}`, `""`, `1e30`, `1e999`} {
		for _, field := range []string{"Size", "Duration"} {
			require.Equal(t, schemas.CodeInvalid, schemas.CodeOf(json.Unmarshal([]byte(`{"`+field+`":`+value+`}`), new(units))), value)
		}
	}
}

func TestUnitsSurviveJSONExactly(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := units{schemas.Size(rapid.Int64Min(0).Draw(t, "size")), schemas.Duration(rapid.Int64Min(0).Draw(t, "duration"))}
		data, err := json.Marshal(want)
		require.NoError(t, err)
		var got units
		require.NoError(t, json.Unmarshal(data, &got))
		require.Equal(t, want, got)
	})
}
