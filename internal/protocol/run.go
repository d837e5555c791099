package protocol

import (
	"cmp"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/sandstate/sandstate/schemas"
)

// The limits on runs.
const (
	// MaxResult bounds the JSON of a result. Any other value has to fit a piece.
	MaxResult    = 16 << 20
	MaxFailure   = 4 << 10
	DefaultLease = 10 * time.Second
	maxStepName  = 128
	maxWorkflows = 256
	// maxResultPieces allows for pieces that are half full.
	maxResultPieces = 2 * MaxResult / schemas.MaxPiece
)

var runVerbs = []Verb{
	verb[schemas.StartRequest, schemas.Run](schemas.KindRun, schemas.VerbStart, true, "Start a run, or find the one that has the name."),
	verb[schemas.RunGetRequest, schemas.Run](schemas.KindRun, schemas.VerbGet, false, "Read its state, its input and its outcome."),
	verb[schemas.RunListRequest, schemas.RunList](schemas.KindRun, schemas.VerbList, false, "List a namespace's runs, in pages."),
	verb[schemas.HistoryRequest, schemas.History](schemas.KindRun, schemas.VerbHistory, false, "Read its steps and other events, unsealed, in pages."),
	verb[schemas.EventsRequest, schemas.EventList](schemas.KindRun, schemas.VerbEvents, false, "Read its events as they are stored, in pages."),
	verb[schemas.PieceRequest, schemas.Piece](schemas.KindRun, schemas.VerbPiece, false, "Read a piece of a large result."),
	verb[schemas.SignalRequest, schemas.Run](schemas.KindRun, schemas.VerbSignal, true, "Answer a wait."),
	verb[schemas.SettleRequest, schemas.Run](schemas.KindRun, schemas.VerbSettle, true, "Say what became of a step whose outcome is unknown."),
	verb[schemas.RunResumeRequest, schemas.Run](schemas.KindRun, schemas.VerbResume, true, "Let a blocked run try again."),
	verb[schemas.RunForkRequest, schemas.Run](schemas.KindRun, schemas.VerbFork, true, "Branch it and its sandbox at a step. The reply is the new run."),
	verb[schemas.Empty, schemas.Run](schemas.KindRun, schemas.VerbCancel, true, "End it where it stands."),
	verb[schemas.Empty, schemas.Run](schemas.KindRun, schemas.VerbRemove, true, "Delete it, in whatever state it is. Its sandbox stays."),

	verb[schemas.PollRequest, schemas.Offer](schemas.KindWorker, schemas.VerbPoll, false, "Find runs that need a worker. Any name will do."),
	verb[schemas.ClaimRequest, schemas.Claim](schemas.KindRun, schemas.VerbClaim, true, "Take a run that is ready, as its worker."),
	verb[schemas.EpochRequest, schemas.Empty](schemas.KindRun, schemas.VerbRenew, false, "Keep a claim for another lease."),
	verb[schemas.EpochRequest, schemas.Empty](schemas.KindRun, schemas.VerbCheck, false, "Check its sandbox, make that again if it was deleted, and run its checks."),
	verb[schemas.StepRequest, schemas.Step](schemas.KindRun, schemas.VerbStep, false, "Get a step's recorded outcome, or begin it."),
	verb[schemas.FinishRequest, schemas.Step](schemas.KindRun, schemas.VerbFinish, false, "Record an attempt at a call."),
	verb[schemas.PutRequest, schemas.PutReply](schemas.KindRun, schemas.VerbPut, false, "Store a piece of a large result."),
	verb[schemas.ReleaseRequest, schemas.Run](schemas.KindRun, schemas.VerbRelease, true, "End a claim, to wait without a worker or to hand the run on."),
	verb[schemas.CompleteRequest, schemas.Run](schemas.KindRun, schemas.VerbComplete, true, "End the run with a result, if its goals hold, or with a failure."),
}

// normalizeRun is Normalize for the requests with which people steer runs.
func normalizeRun(v any) error {
	switch r := v.(type) {
	case *schemas.StartRequest:
		return normalizeStart(r)
	case *schemas.RunListRequest:
		return cmp.Or(normalizeRunState("state", &r.State), CheckLabels(r.Labels), normalizeLimit(&r.Limit, MaxPage))
	case *schemas.RunGetRequest:
		return normalizeRunState("while", &r.While)
	case *schemas.SignalRequest:
		r.Name, r.Step = strings.TrimSpace(r.Name), strings.TrimSpace(r.Step)
		if r.Step != "" {
			if err := CheckStepID(r.Step); err != nil {
				return err
			}
		}
		return cmp.Or(checkStepName("the signal's name", r.Name), normalizeValue("the value", &r.Value))
	case *schemas.SettleRequest:
		r.Step, r.Failure = strings.TrimSpace(r.Step), Cut(r.Failure, MaxFailure)
		if count(r.Result != nil, r.Failure != "", r.Retry) != 1 {
			return invalid("give one of result, failure and retry")
		}
		return cmp.Or(checkStepName("step", r.Step), tooLarge("bytes in the result", len(r.Result), schemas.MaxPiece))
	case *schemas.RunForkRequest:
		r.At = strings.TrimSpace(r.At)
		return cmp.Or(checkNamed("name", r.Name), checkOptional(schemas.KindSandbox, r.Sandbox), tooLarge("bytes in at", len(r.At), maxStepName))
	case *schemas.PieceRequest:
		if r.Step == "" {
			return nil
		}
		return CheckStepID(r.Step)
	}
	return normalizeWork(v)
}

func normalizeRunState(field string, state *schemas.RunState) error {
	*state = schemas.RunState(strings.ToLower(strings.TrimSpace(string(*state))))
	if !slices.Contains([]schemas.RunState{
		"", schemas.RunReady, schemas.RunRunning, schemas.RunWaiting, schemas.RunBlocked, schemas.RunCompleted, schemas.RunFailed, schemas.RunCancelled,
	}, *state) {
		return invalid("%s must be ready, running, waiting, blocked, completed, failed or cancelled, not %.40q", field, *state)
	}
	return nil
}

func normalizeStart(r *schemas.StartRequest) error {
	r.Workflow = strings.TrimSpace(r.Workflow)
	if r.CreateSandbox != nil {
		if r.Sandbox == "" {
			return invalid("create_sandbox needs sandbox, to name it")
		}
		// The defaults are left to the create, since an image may have its own.
		create := *r.CreateSandbox
		create.Volumes, create.Drives = slices.Clone(create.Volumes), slices.Clone(create.Drives)
		if err := normalizeCreate(&create); err != nil {
			return err
		}
	}
	return cmp.Or(checkStepName("workflow", r.Workflow), checkOptional(schemas.KindSandbox, r.Sandbox), CheckLabels(r.Labels),
		tooLarge("bytes in the input", len(r.Input), schemas.MaxPiece))
}

func normalizeValue(what string, v *schemas.Value) error {
	if *v == nil {
		*v = schemas.Value("null")
	}
	return tooLarge("bytes in "+what, len(*v), schemas.MaxPiece)
}

// checkStepName checks a name that is any one line of text.
func checkStepName(what, name string) error {
	switch {
	case name == "":
		return invalid("%s is missing", what)
	case strings.ContainsFunc(name, unicode.IsControl):
		return invalid("%s must be one line, with no control characters, not %.80q", what, name)
	}
	return tooLarge("bytes in "+what, len(name), maxStepName)
}

func count(given ...bool) int {
	return len(slices.DeleteFunc(given, func(b bool) bool { return !b }))
}

// Cut makes text valid, and at most limit bytes long. It marks a cut.
func Cut(text string, limit int) string {
	if text = strings.ToValidUTF8(text, "\uFFFD"); len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit-len("…")], "") + "…"
}
