// Package doctor examines this machine and NATS, and says what to do about
// what it finds. It leaves both as they were, but for the remembered verdict of
// a trial boot.
package doctor

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/sandstate/sandstate/internal/cli/display"
)

// Status is how much a finding matters.
type Status string

const (
	// OK needs nothing done.
	OK Status = "ok"
	// Unknown could not be seen from here.
	Unknown Status = "unknown"
	// Warning makes the service slower or less safe.
	Warning Status = "warning"
	// Failure stops the service from working.
	Failure Status = "failure"
)

// Finding is the result of one check. All but those that are OK have a remedy.
type Finding struct {
	Check  string `json:"check"`
	Status Status `json:"status"`
	Detail string `json:"detail"`
	Remedy string `json:"remedy,omitempty"`
	// Sandboxes lists, as NAMESPACE.NAME, all those that it is about.
	Sandboxes []string `json:"sandboxes,omitempty"`
}

// Report is all the findings.
type Report struct {
	Findings []Finding `json:"findings"`
}

// Options says how to reach NATS.
type Options struct {
	Dial func() (*nats.Conn, error)
	// Monitors are the addresses of the servers' HTTP monitoring ports.
	Monitors []string
}

// Run makes every check. A first trial boot can take some seconds.
func Run(ctx context.Context, opts Options) Report {
	conn, err := opts.Dial()
	if err != nil {
		unreachable := finding("nats", Failure, err.Error(), "start NATS, or correct --server, --creds or --context")
		return Report{append(machine(ctx, nil), unreachable)}
	}
	defer conn.Close()
	return Report{append(machine(ctx, conn), server(ctx, conn, opts.Monitors)...)}
}

// Failed reports whether anything stops the service from working.
func (r Report) Failed() bool {
	return slices.ContainsFunc(r.Findings, func(f Finding) bool { return f.Status == Failure })
}

// Print writes a line for each finding, and under it the remedy.
func (r Report) Print(w io.Writer) error {
	const layout = "%-8s %-12s %s\n"
	var b strings.Builder
	for _, f := range r.Findings {
		fmt.Fprintf(&b, layout, f.Status, f.Check, display.Clean(f.Detail))
		if f.Remedy != "" {
			fmt.Fprintf(&b, layout, "", "", "remedy: "+display.Clean(f.Remedy))
		}
	}
	_, err := io.WriteString(w, b.String())
	return err
}

func finding(check string, status Status, detail, remedy string) Finding {
	return Finding{Check: check, Status: status, Detail: detail, Remedy: remedy}
}

func ok(check, format string, args ...any) Finding {
	return Finding{Check: check, Status: OK, Detail: fmt.Sprintf(format, args...)}
}

// olderThan compares releases by their first three numbers.
func olderThan(version, than string) bool {
	numbers := func(v string) []int {
		n := make([]int, 3)
		_, _ = fmt.Sscanf(v, "%d.%d.%d", &n[0], &n[1], &n[2]) // what is missing counts as 0
		return n
	}
	return slices.Compare(numbers(version), numbers(than)) < 0
}
