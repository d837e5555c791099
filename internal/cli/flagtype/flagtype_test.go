package flagtype_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/cli/flagtype"
	"github.com/sandstate/sandstate/schemas"
)

func TestValuesAsPeopleTypeThem(t *testing.T) {
	var size schemas.Size
	require.NoError(t, flagtype.Size(&size).Set("1.5 GiB\r"))
	assert.EqualValues(t, 1536<<20, size)

	var lease time.Duration
	require.NoError(t, flagtype.Duration(&lease).Set("1h30m"))
	assert.Equal(t, 90*time.Minute, lease)

	var after uint64
	require.NoError(t, flagtype.Count(&after, 0).Set("00000000000000000010"))
	assert.EqualValues(t, 10, after)

	var vmm string
	require.NoError(t, flagtype.Choice(&vmm, "auto", "qemu").Set(" QEMU"))
	assert.Equal(t, "qemu", vmm)
}

func TestZeroDoesNotPassForTheDefault(t *testing.T) {
	assert.ErrorContains(t, flagtype.Size(new(schemas.Size)).Set("0G"), "more than zero")
	assert.ErrorContains(t, flagtype.Duration(new(time.Duration)).Set("0"), "more than zero")
	assert.ErrorContains(t, flagtype.Count(new(int), 1).Set("0"), "at least 1")
	assert.ErrorContains(t, flagtype.Count(new(uint64), 0).Set("-1"), "at least 0")
}

func TestPairs(t *testing.T) {
	t.Setenv("PASSED", "from here")
	env, err := flagtype.Env([]string{"A=1", "A=x=y,z", "EMPTY=", "PASSED"})
	require.NoError(t, err)
	assert.Equal(t, map[string]string{"A": "x=y,z", "EMPTY": "", "PASSED": "from here"}, env)

	_, err = flagtype.Env([]string{"=secret"})
	require.Error(t, err)
	assert.NotContains(t, err.Error(), "secret")

	_, err = flagtype.Labels([]string{"a=1", "a=2"})
	assert.ErrorContains(t, err, "twice")
}

func TestMountsAsPeopleTypeThem(t *testing.T) {
	for _, typed := range []string{"data:/my data", " data : /my data\r", "data:/my data:rw"} {
		mounts, err := flagtype.Mounts([]string{typed})
		require.NoError(t, err, typed)
		assert.Equal(t, []schemas.Mount{{Volume: "data", Path: "/my data"}}, mounts)
	}
	for typed, advice := range map[string]string{
		"":              "write it as VOLUME:/path",
		"data":          "write it as VOLUME:/path",
		":/data":        "write it as VOLUME:/path",
		"./src:/src":    "a folder of this machine",
		"data:/data:ro": "read-only",
		"a:/a,b:/b":     "one at a time",
	} {
		_, err := flagtype.Mounts([]string{typed})
		assert.ErrorContains(t, err, advice, typed)
	}
}

func TestAnEmptyNameDoesNotPassForTheDefault(t *testing.T) {
	var at string
	require.ErrorContains(t, flagtype.Name(&at, "checkpoint").Set(""), "bad checkpoint name")
	require.NoError(t, flagtype.Name(&at, "checkpoint").Set("clean\r"))
	assert.Equal(t, "clean", at)
}

func TestWords(t *testing.T) {
	assert.Equal(t, []string{"a", "b", "c", "d"}, flagtype.Words([]string{"a,b", " c, d,"}))
}
