package service

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/problem"
	"github.com/nats-delayer/delayer/tracker"
)

func (s *Service) pause(ctx context.Context, _ string, r api.PauseRequest) (api.PauseReply, error) {
	if err := s.checkMeant(r.Subject); err != nil {
		return api.PauseReply{}, err
	}
	_, paused, err := s.setPause(ctx, tracker.PauseSubjects, r.Subject)
	return api.PauseReply{Result: "paused", Paused: paused}, err
}

func (s *Service) resume(ctx context.Context, _ string, r api.PauseRequest) (api.PauseReply, error) {
	a, paused, err := s.setPause(ctx, tracker.ResumeSubjects, r.Subject)
	return api.PauseReply{Result: a.reply("resumed").Result, Paused: paused}, err
}

// setPause goes through each partition's log, so that it has one place among the releases.
func (s *Service) setPause(ctx context.Context, kind tracker.OrderKind, subject string) (answer, []api.Paused, error) {
	pattern, err := patternOf(subject)
	if err != nil {
		return answer{}, nil, err
	}
	a, err := s.everywhere(func(partition int) (answer, error) {
		return s.order(ctx, partition, &tracker.Order{Kind: kind, Pattern: pattern})
	})
	if err != nil {
		return a, nil, err
	}
	if a.Refusal != "" {
		return a, nil, problem.New(problem.Conflict, "%s", a.Refusal)
	}
	reports, errs := s.askAll(ctx, query{Pauses: true})
	if err := cmp.Or(errs...); err != nil {
		return a, nil, fmt.Errorf("it has applied, but what is paused is not known: %w", err)
	}
	var pauses [][]tracker.Pause
	for _, r := range reports {
		pauses = append(pauses, r.Pauses)
	}
	return a, mergePauses(pauses), nil
}

// mergePauses takes those of each partition, and puts the oldest first.
func mergePauses(partitions [][]tracker.Pause) []api.Paused {
	merged, counts := []api.Paused{}, map[string]int{}
	for _, p := range slices.SortedFunc(slices.Values(slices.Concat(partitions...)), func(a, b tracker.Pause) int { return cmp.Compare(a.Since, b.Since) }) {
		if counts[p.Pattern]++; counts[p.Pattern] == 1 {
			merged = append(merged, api.Paused{Subject: p.Pattern, Since: utc(p.Since)})
		}
	}
	for i := range merged {
		merged[i].Partial = counts[merged[i].Subject] < len(partitions)
	}
	return merged
}
