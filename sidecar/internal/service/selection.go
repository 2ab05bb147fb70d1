package service

import (
	"cmp"
	"strings"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/internal/wire/problem"
	"github.com/nats-delayer/delayer/tracker"
)

// selection is an api.Selection that has been checked.
type selection struct {
	Pattern   string `json:"pattern"`
	Tag       string `json:"tag"`
	DueFrom   int64  `json:"due_from"`
	DueBefore int64  `json:"due_before"`
}

func (s selection) selector() tracker.Selector {
	return tracker.Selector{Subject: func(subject string) bool { return names.Match(s.Pattern, subject) }, Tag: s.Tag, DueFrom: s.DueFrom, DueBefore: s.DueBefore}
}

// spelled is the way back, with no time that depends on when it is read.
func (s selection) spelled() api.Selection {
	instant := func(nanos int64) string {
		if nanos == 0 {
			return ""
		}
		return utc(nanos).Format(time.RFC3339Nano)
	}
	return api.Selection{Subject: s.Pattern, Tag: s.Tag, DueFrom: instant(s.DueFrom), DueBefore: instant(s.DueBefore)}
}

func (s *Service) selectionOf(r api.Selection, zone string) (selected selection, err error) {
	if selected.Pattern, err = patternOf(cmp.Or(r.Subject, ">")); err != nil {
		return selected, err
	}
	if r.Tag != "" && header.Trim(r.Tag) == "" {
		return selected, badRequest("the tag is blank; name one, or leave it out to select any")
	}
	bound := func(field, value string) int64 {
		if value == "" {
			return 0
		}
		moment, refusal := header.ParseMoment(field, value, zone, s.now())
		if refusal != nil {
			err = refusal
		}
		return moment.UnixNano()
	}
	selected.Tag, selected.DueFrom, selected.DueBefore = header.Trim(r.Tag), bound("due_from", r.DueFrom), bound("due_before", r.DueBefore)
	if err == nil && selected.DueBefore != 0 && selected.DueBefore <= selected.DueFrom {
		err = badRequest("nothing is due from %s and before %s; swap them", problem.Quote(r.DueFrom), problem.Quote(r.DueBefore))
	}
	return selected, err
}

// checkMeant refuses a pattern that would cover nothing, which a brake or a bulk change would show too late.
func (s *Service) checkMeant(text string) error {
	pattern := header.Trim(text)
	if strings.HasPrefix(pattern, s.Names.Publish("")) {
		return badRequest("subject %s: leave out the prefix %q, and name the targets", problem.Quote(pattern), s.Names.Prefix)
	}
	for token := range strings.SplitSeq(pattern, ".") {
		if len(token) > 1 && strings.ContainsAny(token, "*>") {
			return badRequest("subject %s: a wildcard must be a whole token, as in orders.* or orders.>", problem.Quote(pattern))
		}
	}
	return nil
}

func patternOf(text string) (string, error) {
	pattern := header.Trim(text)
	if !names.IsPattern(pattern) || len(pattern) > names.MaxTargetBytes {
		return "", badRequest("subject %s: use a subject or a pattern, such as orders.>", problem.Quote(text))
	}
	return pattern, nil
}
