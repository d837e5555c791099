package run

import (
	"slices"
	"strconv"
	"strings"

	"github.com/sandstate/sandstate/schemas"
)

// split takes the id of a step apart: that of the step around it, and its number there.
func split(id string) (in string, n int) {
	i := strings.LastIndexByte(id, '.')
	n, _ = strconv.Atoi(id[i+1:]) // ids are checked on the way in
	return id[:max(i, 0)], n
}

func join(in string, n int) string {
	if in == "" {
		return strconv.Itoa(n)
	}
	return in + "." + strconv.Itoa(n)
}

// Within reports whether the step id is outer, or inside it. Every step is inside "".
func Within(id, outer string) bool {
	return outer == "" || id == outer || (len(id) > len(outer) && id[len(outer)] == '.' && id[:len(outer)] == outer)
}

// end returns the spans with one more step, and without those inside it.
func end(spans []schemas.Span, id string) []schemas.Span {
	in, n := split(id)
	merged := schemas.Span{In: in, From: n, To: n}
	spans = without(spans, func(span schemas.Span) bool {
		if span.In != in || span.To < n-1 || span.From > n+1 {
			return Within(span.In, id)
		}
		merged.From, merged.To = min(merged.From, span.From), max(merged.To, span.To)
		return true
	})
	return append(spans, merged)
}

// HasEnded reports whether the step, or one around it, has ended.
func (s State) HasEnded(id string) bool {
	for id != "" {
		in, n := split(id)
		if slices.ContainsFunc(s.Ended, func(span schemas.Span) bool { return span.In == in && span.From <= n && n <= span.To }) {
			return true
		}
		id = in
	}
	return false
}

// OpenStep returns a copy of the step, if it has begun in the log and not ended.
func (s State) OpenStep(id string) *schemas.StepEvent {
	return s.findOpen(func(step schemas.StepEvent) bool { return step.ID == id })
}

func (s State) findOpen(match func(schemas.StepEvent) bool) *schemas.StepEvent {
	if i := slices.IndexFunc(s.Open, match); i >= 0 {
		return new(s.Open[i])
	}
	return nil
}

// Beyond returns the id of a step in the log that code which begins only count
// steps directly inside the given one does not reach, or "".
func (s State) Beyond(in string, count int) string {
	beyond := func(id string) bool {
		if id == in || !Within(id, in) {
			return false
		}
		own, _, _ := strings.Cut(strings.TrimPrefix(id[len(in):], "."), ".")
		n, _ := strconv.Atoi(own)
		return n > count
	}
	for _, span := range s.Ended {
		first := span.From
		if span.In == in {
			first = min(max(first, count+1), span.To)
		}
		if id := join(span.In, first); beyond(id) {
			return id
		}
	}
	if step := s.findOpen(func(step schemas.StepEvent) bool { return beyond(step.ID) }); step != nil {
		return step.ID
	}
	return ""
}

// OpenInside returns a step inside the given one that has begun and not ended.
func (s State) OpenInside(id string) *schemas.StepEvent {
	return s.findOpen(func(step schemas.StepEvent) bool { return step.ID != id && Within(step.ID, id) })
}

// CheckPlace returns why a step that has no event yet cannot have the id.
func (s State) CheckPlace(id string) error {
	outer := s.findOpen(func(step schemas.StepEvent) bool {
		return Within(id, step.ID) && (step.Kind != schemas.StepCall || step.AtMostOnce)
	})
	switch {
	case outer != nil:
		return schemas.Errorf(schemas.CodeInvalid, "step %s cannot be inside step %s: only a call that may be repeated has steps inside it", id, outer.ID)
	case len(s.Ended) >= MaxSpans && len(end(s.Ended, id)) > MaxSpans:
		return schemas.Errorf(schemas.CodeTooLarge, "more than %d steps are under way at once", MaxSpans)
	}
	return nil
}
