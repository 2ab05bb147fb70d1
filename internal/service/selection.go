package service

import (
	"cmp"

	"github.com/nats-delayer/delayer/internal/api"
	"github.com/nats-delayer/delayer/internal/header"
	"github.com/nats-delayer/delayer/internal/names"
	"github.com/nats-delayer/delayer/internal/problem"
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

func (s *Service) selectionOf(r api.Selection, zone string) (selected selection, err error) {
	if selected.Pattern, err = patternOf(cmp.Or(header.Trim(r.Subject), ">")); err != nil {
		return selected, err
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

func patternOf(text string) (string, error) {
	pattern := header.Trim(text)
	if !names.IsPattern(pattern) || len(pattern) > names.MaxTargetBytes {
		return "", badRequest("subject %s: use a subject or a pattern, such as orders.>", problem.Quote(text))
	}
	return pattern, nil
}
