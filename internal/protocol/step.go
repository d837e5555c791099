package protocol

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/sandstate/sandstate/schemas"
)

const (
	// MaxShown is how much of a step's input its history keeps.
	MaxShown     = 200
	maxDigest    = 64
	maxStepID    = 64
	maxSleep     = 10 * 366 * 24 * time.Hour
	maxBackoff   = maxSleep / 100
	conditionRun = 10 * time.Minute
)

var (
	stepID    = regexp.MustCompile(`^[1-9][0-9]{0,8}(\.[1-9][0-9]{0,8})*$`)
	hexDigest = regexp.MustCompile(`^[0-9a-f]{64}$`)
)

// CheckStepID refuses what is not the place of a step.
func CheckStepID(id string) error {
	if len(id) > maxStepID {
		return schemas.Errorf(schemas.CodeTooLarge, "the id of a step has at most %d bytes: these steps are nested too deeply", maxStepID)
	} else if !stepID.MatchString(id) {
		return invalid("%q is not the id of a step, such as 3 or 3.1", id)
	}
	return nil
}

// normalizeWork is Normalize for a worker's requests.
func normalizeWork(v any) error {
	switch r := v.(type) {
	case *schemas.PollRequest:
		if len(r.Workflows) == 0 {
			return invalid(`workflows must list those that the worker has, as in {"workflows":["agent"]}`)
		}
		return cmp.Or(tooLarge("workflows", len(r.Workflows), maxWorkflows), normalizeLimit(&r.Limit, MaxPage))
	case *schemas.ClaimRequest:
		r.Workflow, r.Lease = strings.TrimSpace(r.Workflow), cmp.Or(r.Lease, schemas.Duration(DefaultLease))
		if lease := time.Duration(r.Lease); lease < time.Second || lease > time.Hour {
			return invalid("a lease must be from 1s to 1h, not %v", r.Lease)
		}
		return cmp.Or(checkStepName("worker", r.Worker), checkStepName("workflow", r.Workflow))
	case *schemas.StepRequest:
		return normalizeStep(r)
	case *schemas.FinishRequest:
		return normalizeFinish(r)
	case *schemas.PutRequest:
		if len(r.DataBase64) == 0 {
			return invalid("data_base64 is missing")
		}
		return tooLarge("bytes in the piece", len(r.DataBase64), schemas.MaxPiece)
	case *schemas.ReleaseRequest:
		r.Block = Cut(r.Block, MaxFailure)
		for _, id := range r.Awaiting {
			if err := CheckStepID(id); err != nil {
				return err
			}
		}
	case *schemas.CompleteRequest:
		return normalizeReport(&r.Report)
	}
	return nil
}

func normalizeStep(r *schemas.StepRequest) (err error) {
	r.Kind, r.Name = cmp.Or(r.Kind, schemas.StepCall), strings.TrimSpace(r.Name)
	has := map[string]bool{
		"input": r.Input != nil, "at_most_once": r.AtMostOnce, "duration": r.Duration != 0,
		"exec": r.Exec != nil, "write": r.Write != nil, "path": r.Path != "", "condition": r.Condition != nil,
	}
	takes := func(field string, needed bool) bool {
		if needed && !has[field] {
			err = invalid("a step of the kind %s needs %s", r.Kind, field)
		}
		delete(has, field)
		return err == nil
	}
	switch r.Kind {
	case schemas.StepCall:
		takes("input", false)
		takes("at_most_once", false)
	case schemas.StepSleep, schemas.StepWait:
		if takes("duration", false); r.Duration < 0 || time.Duration(r.Duration) > maxSleep {
			err = invalid("a duration must be from 0 to ten years, not %v", r.Duration)
		}
	case schemas.StepExec:
		if takes("exec", true) {
			err = normalizeStepExec(r.Exec)
		}
	case schemas.StepWrite:
		if takes("write", true) {
			if err = Normalize(r.Write); r.Write.More || r.Write.Offset != 0 || r.Write.Transfer != "" {
				err = invalid("a step writes a file in one piece")
			}
		}
	case schemas.StepRead:
		if takes("path", true) {
			err = checkPath("path", r.Path)
		}
	case schemas.StepCheck, schemas.StepGoal:
		if takes("condition", true) {
			err = normalizeCondition(r.Condition)
		}
	default:
		return invalid("unknown kind of step %.40q: the kinds are call, sleep, wait, exec, write, read, check and goal", r.Kind)
	}
	if r.InputText != "" && r.InputDigest == "" {
		return invalid("input_text needs input_digest")
	} else if strings.ContainsFunc(r.InputDigest, unicode.IsControl) {
		return invalid("input_digest must be text, such as hex digits, not %.80q", r.InputDigest)
	}
	for _, field := range slices.Sorted(maps.Keys(has)) {
		if has[field] {
			return invalid("a step of the kind %s takes no %s", r.Kind, field)
		}
	}
	return cmp.Or(CheckStepID(r.ID), checkStepName("the step's name", r.Name), tooLarge("bytes in input_digest", len(r.InputDigest), maxDigest), err)
}

func normalizeStepExec(r *schemas.ExecRequest) error {
	if r.Stream || r.OpenStdin {
		return invalid("a step's exec takes neither stream nor open_stdin")
	}
	r.Retry = true
	return normalizeExec(r)
}

func normalizeCondition(c *schemas.Condition) error {
	switch c.SHA256 = strings.ToLower(strings.TrimSpace(c.SHA256)); {
	case c.Path == "" && c.SHA256 == "" && len(c.Argv) > 0:
		c.Timeout = cmp.Or(c.Timeout, schemas.Duration(conditionRun))
		return normalizeExec(&schemas.ExecRequest{Argv: c.Argv, Cwd: c.Cwd})
	case c.Path == "" || len(c.Argv) > 0 || c.Cwd != "" || c.Timeout != 0:
		return invalid("a condition has either argv, or path and sha256")
	case !hexDigest.MatchString(c.SHA256):
		return invalid("sha256 must be 64 hex digits, not %.80q", c.SHA256)
	}
	return checkPath("path", c.Path)
}

func normalizeFinish(r *schemas.FinishRequest) error {
	call := schemas.StepRequest{ID: r.ID, Name: r.Name, InputDigest: r.InputDigest, InputText: r.InputText}
	err := normalizeStep(&call)
	switch r.Name, r.Attempt = call.Name, cmp.Or(r.Attempt, 1); {
	case err != nil:
		return err
	case r.Attempt < 0:
		return invalid("attempts count from 1")
	case r.Unknown && (r.Result != nil || r.Pieces != nil):
		return invalid("a step whose outcome is unknown has no result")
	case r.Retry != nil:
		r.Retry.Backoff = cmp.Or(r.Retry.Backoff, schemas.Duration(time.Second))
		if r.Retry.Attempts < 1 || min(r.Retry.Backoff, r.Retry.MaxBackoff) < 0 || time.Duration(max(r.Retry.Backoff, r.Retry.MaxBackoff)) > maxBackoff {
			return invalid("retry needs at least 1 attempt, and backoffs from 0 to a month")
		}
		r.Retry.MaxBackoff = cmp.Or(r.Retry.MaxBackoff, min(100*r.Retry.Backoff, schemas.Duration(maxBackoff)))
	}
	if r.Unknown && r.Failure == nil {
		return checkCount(r.Steps) // it must not be given the default result
	}
	return normalizeReport(&r.Report)
}

func checkCount(steps int) error {
	if steps < 0 {
		return invalid("steps is how many the code began, and cannot be %d", steps)
	}
	return nil
}

func normalizeReport(r *schemas.Report) error {
	switch err := checkCount(r.Steps); {
	case err != nil:
		return err
	case count(r.Result != nil, len(r.Pieces) > 0, r.Failure != nil) > 1:
		return invalid("result, pieces and failure exclude each other")
	case r.Failure != nil:
		r.Failure.Message = Cut(r.Failure.Message, MaxFailure)
		return tooLarge("bytes in the failure's code", len(r.Failure.Code), maxDigest)
	case len(r.Pieces) > 0:
		return tooLarge("pieces of the result", len(r.Pieces), maxResultPieces)
	}
	return normalizeValue("the result (send a larger one in pieces)", &r.Result)
}

// CallOf returns what a replay compares of a normalised request. What it shows has
// no environment values, input for a program or file contents.
func CallOf(r *schemas.StepRequest) (call schemas.Call, err error) {
	var whole, shown any
	switch r.Kind {
	case schemas.StepCall:
		whole = r.Input
	case schemas.StepSleep, schemas.StepWait:
		whole = r.Duration
	case schemas.StepExec:
		whole, shown = r.Exec, r.Exec.Argv
	case schemas.StepWrite:
		whole, shown = r.Write, r.Write.Path
	case schemas.StepRead:
		whole = r.Path
	default:
		whole = r.Condition
	}
	if shown == nil {
		shown = whole
	}
	call = schemas.Call{Kind: r.Kind, Name: r.Name, InputDigest: r.InputDigest}
	if call.InputDigest == "" {
		call.InputDigest, err = Digest(whole)
	}
	text, textErr := Marshal(shown)
	call.Input = Cut(string(text), MaxShown)
	if r.InputText != "" {
		call.Input = strings.Join(strings.FieldsFunc(Cut(r.InputText, MaxShown), unicode.IsControl), " ")
	}
	return call, cmp.Or(err, textErr)
}

// Digest is the same for JSON that differs only in spaces, escapes and the order
// of names.
func Digest(v any) (string, error) {
	data, err := Marshal(v)
	if err != nil {
		return "", err
	}
	var plain any
	dec := json.NewDecoder(bytes.NewReader(data))
	dec.UseNumber()
	if err = dec.Decode(&plain); err == nil {
		data, err = Marshal(plain)
	}
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:16]), err
}
