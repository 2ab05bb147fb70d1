package service

import (
	"cmp"
	"strings"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/internal/wire/problem"
	"github.com/nats-delayer/delayer/sidecar/internal/peer"
	"github.com/nats-delayer/delayer/sidecar/internal/request"
)

// validator checks the parts of a request against the deployment's settings. It does no I/O, and
// is safe for concurrent use.
type validator struct {
	names names.Deployment
	// captured and allowTargets are the values of --subjects and --allow-targets.
	captured     []string
	allowTargets func() []string
	partitions   int
	now          func() time.Time
}

// isCaptured reports whether this deployment's log captures a target.
func (v *validator) isCaptured(target string) bool { return names.MatchAny(v.captured, target) }

// checkCaptured refuses a target that this deployment's log does not capture.
func (v *validator) checkCaptured(target string) error {
	if v.isCaptured(target) {
		return nil
	}
	return problem.New(problem.BadTarget, "target %s: this deployment captures only %s; ask the one that captures it",
		problem.Quote(target), strings.Join(v.captured, ", "))
}

// checkAllowed refuses a target that this instance does not deliver to.
func (v *validator) checkAllowed(target string) *problem.Error {
	return v.names.CheckAllowed(target, v.allowTargets())
}

// checkTarget refuses a target that a message cannot be scheduled for.
func (v *validator) checkTarget(target string) error {
	if refusal := v.checkAllowed(target); refusal != nil {
		return refusal
	}
	return v.checkCaptured(target)
}

// checkNotMistyped refuses a pattern that is valid but almost certainly matches nothing, such as
// "orders*". An operator who pauses or cancels with such a pattern would notice too late.
func (v *validator) checkNotMistyped(text string) error {
	pattern := header.Trim(text)
	if strings.HasPrefix(pattern, v.names.Publish("")) {
		return request.Invalid("subject %s: leave out the prefix %q, and name the targets",
			problem.Quote(pattern), v.names.Prefix)
	}
	for token := range strings.SplitSeq(pattern, ".") {
		if len(token) > 1 && strings.ContainsAny(token, "*>") {
			return request.Invalid("subject %s: a wildcard must be a whole token, as in orders.* or orders.>",
				problem.Quote(pattern))
		}
	}
	return nil
}

// ParsePattern trims a subject pattern from a request, and checks its syntax.
func ParsePattern(text string) (string, error) {
	pattern := header.Trim(text)
	if !names.IsPattern(pattern) || len(pattern) > names.MaxTargetBytes {
		return "", request.Invalid("subject %s: use a subject or a pattern, such as orders.>", problem.Quote(text))
	}
	return pattern, nil
}

// parseSelection checks a selection, and makes its times absolute. A time with no offset of its
// own is read in the given time zone.
func (v *validator) parseSelection(s api.Selection, zone string) (peer.Selection, error) {
	pattern, err := ParsePattern(cmp.Or(s.Subject, ">"))
	if err != nil {
		return peer.Selection{}, err
	}
	tag := header.Trim(s.Tag)
	if s.Tag != "" && tag == "" {
		return peer.Selection{}, request.Invalid("the tag is blank; name one, or leave it out to select any")
	}
	from, fromErr := v.parseBound("due_from", s.DueFrom, zone)
	before, beforeErr := v.parseBound("due_before", s.DueBefore, zone)
	switch {
	case beforeErr != nil:
		return peer.Selection{}, beforeErr
	case fromErr != nil:
		return peer.Selection{}, fromErr
	case before != 0 && before <= from:
		return peer.Selection{}, request.Invalid("nothing is due from %s and before %s; swap them",
			problem.Quote(s.DueFrom), problem.Quote(s.DueBefore))
	}
	return peer.Selection{Pattern: pattern, Tag: tag, DueFrom: from, DueBefore: before}, nil
}

// parseBound reads one end of a selection's time range. It returns zero if the value is empty.
func (v *validator) parseBound(field, value, zone string) (int64, error) {
	if value == "" {
		return 0, nil
	}
	moment, refusal := header.ParseMoment(field, value, zone, v.now())
	if refusal != nil {
		return 0, refusal
	}
	return moment.UnixNano(), nil
}
