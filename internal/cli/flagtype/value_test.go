package flagtype_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/cli/flagtype"
	"github.com/sandstate/sandstate/schemas"
)

func TestJSONIsTakenAsPeopleTypeAndSaveIt(t *testing.T) {
	path := filepath.Join(t.TempDir(), "saved by PowerShell.json")
	require.NoError(t, os.WriteFile(path, []byte("\xff\xfe[\x001\x00]\x00\r\x00\n\x00"), 0o600))
	for typed, want := range map[string]string{
		` {"ok": true} `: `{"ok": true}`, "yes please": `"yes please"`, `"yes"`: `"yes"`, "True": "true", "-3": "-3", "007": `"007"`,
		"é <b>": `"é <b>"`, "-": `{"a":1}`, "@" + path: "[1]",
	} {
		got, err := flagtype.JSON(typed, strings.NewReader("\xef\xbb\xbf{\"a\":1}\r\n"))
		require.NoError(t, err, typed)
		require.Equal(t, want, string(got))
	}
	for _, typed := range []string{"", "{ok:true}", `{"ok":true`, `'{"ok":true}'`, "“yes”", "\xff", "@" + path + "x"} {
		_, err := flagtype.JSON(typed, nil)
		require.Equal(t, schemas.CodeInvalid, schemas.CodeOf(err), typed)
	}
	_, err := flagtype.JSON("@/dev/zero", nil)
	require.Equal(t, schemas.CodeTooLarge, schemas.CodeOf(err))
}

func TestTextThatIsMistakenForJSONOrAFileIsToldHowToQuoteIt(t *testing.T) {
	for _, typed := range []string{"[WIP] fix the build", "@alice has approved"} {
		_, err := flagtype.JSON(typed, nil)
		require.ErrorContains(t, err, `'"some text"'`)
	}
}

func TestAJSONFileIsNeverTakenForText(t *testing.T) {
	for name, want := range map[string]schemas.Code{"value.JSON": schemas.CodeInvalid, "notes.txt": ""} {
		path := filepath.Join(t.TempDir(), name)
		require.NoError(t, os.WriteFile(path, []byte("// exported\n{}"), 0o600))
		_, err := flagtype.JSON("@"+path, nil)
		require.Equal(t, want, schemas.CodeOf(err), name)
	}
}
