package runner

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/internal/run"
	"github.com/sandstate/sandstate/internal/seal"
	"github.com/sandstate/sandstate/schemas"
)

// maxComplaint bounds what is kept of a failed command's output.
const maxComplaint = 1 << 10

// verdict is how a run's checks, or its goals, fared.
type verdict struct {
	results []schemas.ConditionResult
	// failed has the names of those that did not hold, and complaints the reasons.
	failed, complaints []string
}

// check lets a claim's worker go on, once the sandbox and the checks have passed.
func (j *job) check(ctx context.Context, epoch uint64) error {
	_, err := j.Host.Join(ctx, fmt.Sprintf("%s check %d", j.Address, epoch), func(ctx context.Context) (any, error) {
		t, err := j.read(ctx)
		if err = cmp.Or(err, t.State.CheckEpoch(t.name, epoch)); err != nil || !t.State.Unchecked() {
			return nil, err
		}
		checks, err := j.judge(ctx, t.State, schemas.StepCheck)
		if err != nil {
			return nil, err
		}
		return nil, j.act(ctx, func(t *turn) error {
			if err := t.State.CheckEpoch(t.name, epoch); err != nil || !t.State.Unchecked() {
				return err
			} else if len(checks.failed) > 0 {
				return t.refute(schemas.BlockCheckFailed, checks)
			}
			return t.append(t.State.Checked(checks.results))
		})
	})
	return err
}

// judge verifies the sandbox, and tries the conditions of a kind in it. A run that
// ends without goals has no more use for a sandbox that was deleted.
func (j *job) judge(ctx context.Context, s run.State, kind string) (_ *verdict, err error) {
	conditions := slices.DeleteFunc(slices.Clone(s.Conditions), func(c schemas.Declared) bool { return c.Kind != kind })
	if kind == schemas.StepGoal && len(conditions) == 0 {
		_, _, err := j.verifySandbox(ctx, s.UID)
		return &verdict{}, err
	}
	for {
		if s, err = j.ensureSandbox(ctx, s.UID); err != nil {
			return nil, err
		}
		v, err := j.try(ctx, s, conditions)
		if len(conditions) == 0 {
			return v, err
		}
		// What they found counts only if the sandbox has stayed the run's.
		switch now, box, stale := j.verifySandbox(ctx, s.UID); {
		case stale != nil:
			return nil, stale
		case box.Exists() && now.Sandbox.UID == s.Sandbox.UID:
			return v, err
		}
	}
}

func (j *job) try(ctx context.Context, s run.State, conditions []schemas.Declared) (*verdict, error) {
	v, o := &verdict{}, j.order(s.Sandbox.Name)
	o.UID = s.Sandbox.UID
	for _, declared := range conditions {
		var c schemas.Condition
		if err := (seal.Ring{Vault: j.vault, Secrets: s.Secrets()}).Open(ctx, &declared.Condition, &c); err != nil {
			return nil, err
		}
		complaint, err := j.test(ctx, o, c)
		switch schemas.CodeOf(err) {
		case "":
		case schemas.CodeInvalid, schemas.CodeNotFound, schemas.CodeConflict:
			complaint = err.Error()
		case schemas.CodeInterrupted:
			return nil, schemas.Errorf(schemas.CodeUnavailable, "the %s %q was cut short: %v", declared.Kind, declared.Name, err)
		default:
			return nil, fmt.Errorf("the %s %q: %w", declared.Kind, declared.Name, err)
		}
		v.results = append(v.results, schemas.ConditionResult{Kind: declared.Kind, Name: declared.Name, OK: complaint == ""})
		if complaint != "" {
			v.failed, v.complaints = append(v.failed, declared.Name), append(v.complaints, declared.Name+": "+complaint)
		}
	}
	return v, nil
}

// test returns why a condition does not hold, or "".
func (j *job) test(ctx context.Context, o Order, c schemas.Condition) (string, error) {
	if c.Path != "" {
		digest := sha256.New()
		err := j.readFile(ctx, o, c.Path, math.MaxInt64, func(piece []byte) { digest.Write(piece) })
		if found := hex.EncodeToString(digest.Sum(nil)); err == nil && found != c.SHA256 {
			return fmt.Sprintf("%.200q has the digest %s, not %s", c.Path, found, c.SHA256), nil
		}
		return "", err
	}
	var out schemas.Output
	o.Verb, o.Request = schemas.VerbExec, &schemas.ExecRequest{Argv: c.Argv, Cwd: c.Cwd, Timeout: c.Timeout, Retry: true}
	switch err := j.Host.Send(ctx, o, &out); {
	case err != nil:
		return "", err
	case out.ExitCode == nil:
		return "", schemas.Errorf(schemas.CodeInterrupted, "its sandbox stayed paused")
	case out.TimedOut:
		return fmt.Sprintf("it did not end within %v", c.Timeout), nil
	case *out.ExitCode == 0:
		return "", nil
	}
	printed := slices.Concat(protocol.Join(out.Stdout, out.StdoutBase64), protocol.Join(out.Stderr, out.StderrBase64))
	tail := strings.ToValidUTF8(string(printed[max(0, len(printed)-maxComplaint):]), "")
	return strings.TrimSpace(fmt.Sprintf("exit status %d\n%s", *out.ExitCode, tail)), nil
}

// refute blocks the run on the conditions that failed.
func (t *turn) refute(reason string, v *verdict) error {
	private, err := t.seal(sealedBlock{Message: strings.Join(v.complaints, "\n")})
	if err != nil {
		return err
	}
	more := ""
	if len(v.failed) > 1 {
		more = fmt.Sprintf(", nor do %d more", len(v.failed)-1)
	}
	change := t.State.Halt(reason, fmt.Sprintf("the %s %q does not hold%s: put that right and `sandstate run resume %s`, or resume with --waive",
		v.results[0].Kind, v.failed[0], more, t.name), schemas.BlockEvent{Private: private})
	change.Data.Conditions = v.results
	return t.block(change)
}
