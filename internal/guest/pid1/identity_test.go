package pid1

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestHostsFileKeepsItsOtherLines(t *testing.T) {
	const own = "127.0.1.1 box # set by sandstate\n"
	for old, want := range map[string]string{
		"":                                  "127.0.0.1 localhost\n::1 localhost\n" + own,
		"127.0.0.1\tlocalhost\n10.0.0.1 db": "127.0.0.1\tlocalhost\n10.0.0.1 db\n" + own,
		"127.0.1.1 parent # set by sandstate\n127.0.0.1 localhost\n": own + "127.0.0.1 localhost\n",
	} {
		require.Equal(t, want, withHost(old, "box"))
		require.Equal(t, want, withHost(want, "box"))
	}
}
