package display

import (
	"fmt"
	"io"

	"github.com/sandstate/sandstate/schemas"
)

// Quota writes a row for each limit.
func Quota(w io.Writer, q schemas.Quota) error {
	stored := quotaRow("stored", q.Used.Stored, q.Limits.Stored)
	if q.Used.Stored == 0 {
		stored[1] = "not measured"
	}
	return Table(w, [][]string{
		{"OF", "USED", "LIMIT"}, quotaRow("sandboxes", q.Used.Sandboxes, q.Limits.Sandboxes), quotaRow("memory", q.Used.Memory, q.Limits.Memory), stored,
	})
}

func quotaRow[T int | schemas.Size](name string, used, limit T) []string {
	if limit == 0 {
		return []string{name, fmt.Sprint(used), "unlimited"}
	}
	return []string{name, fmt.Sprint(used), fmt.Sprint(limit)}
}
