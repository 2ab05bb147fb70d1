package sidecar

import (
	"cmp"
	"context"
	"fmt"

	"github.com/nats-delayer/delayer/internal/ops/metrics"
	"github.com/nats-delayer/delayer/internal/ops/version"
	"github.com/nats-delayer/delayer/sidecar/internal/health"
)

// This file gathers an instance's state for "delayer status", /readyz and /metrics. Any goroutine may
// call these methods.

// sharedProblems returns the problems that each of the instance's partitions reports as its own.
func (s *session) sharedProblems() []string {
	problems := append(s.instance.damage.Findings(), health.NonEmpty(s.watcher.Problem(), s.bucket.BarrierProblem())...)
	problems = append(problems, health.NonEmpty(s.room.Problem())...)
	problems = append(problems, s.bucket.RoomProblems()...)
	problems = append(problems, health.NonEmpty(s.watcher.DeadLetters.Problem())...)
	return append(problems, s.bucket.KeyProblems()...)
}

// ownProblems returns the instance's problems that no partition reports.
func (in *instance) ownProblems() []string {
	problems := in.stalls.Problems()
	if problem := cmp.Or(in.processors.WhyNotReady(), in.processors.Report().Error); problem != "" {
		problems = append(problems, problem)
	}
	problems = append(problems, health.NonEmpty(in.waiting.Text(), in.settings.Problem(), in.otherLimits.Text())...)
	if in.configFile != nil {
		problems = append(problems, health.NonEmpty(in.configFile.Problem())...)
	}
	s := in.session.Load()
	if s == nil {
		return problems
	}
	problems = append(problems, health.NonEmpty(s.sourceKeeper.Problem())...)
	problems = append(problems, s.partitions.LoadProblems()...)
	problems = append(problems, s.shared.Dispatch.Cautions.Problems()...)
	if !s.partitions.AnyCaughtUp() {
		problems = append(problems, s.sharedProblems()...)
	}
	return problems
}

// whyNotReady says why the instance is not dispatching. It returns "" if it is, and also if it only waits for
// older instances to stop: a rolling upgrade must go on to stop those.
func (in *instance) whyNotReady() string {
	s := in.session.Load()
	if !in.conn.IsConnected() || s != nil && !s.sender.Connected() {
		return "not connected to nats-server"
	}
	if in.waiting.Text() != "" {
		return in.processors.WhyNotReady()
	}
	if s == nil {
		return "starting or stopping"
	}
	if reason := cmp.Or(in.processors.WhyNotReady(), s.bucket.BarrierProblem()); reason != "" {
		return reason
	}
	return s.whyPartitionsNotReady()
}

func (s *session) whyPartitionsNotReady() string {
	in := s.instance
	plan := s.member.Plan()
	share := plan.Share(in.id)
	if len(share) == 0 {
		if reason := plan.Waiting(in.id); reason != "" {
			return "standing by: " + reason
		}
		return "joining the other instances"
	}
	for _, number := range share {
		p := s.partitions.Get(number)
		if p != nil {
			if problem := p.WriteProblem(); problem != "" {
				return problem
			}
		}
		owned := p != nil && p.Owns()
		// A planned move must not take a working instance out of service.
		owner := plan.Slots[number].Owner
		arriving := in.wasReady.Load() && owner != "" && owner != in.id
		if !owned && !arriving {
			return fmt.Sprintf("partition %d is reading the log, or waiting for its last owner", number)
		}
	}
	return ""
}

func (in *instance) readMetrics(ctx context.Context) metrics.Reading {
	reading := metrics.Reading{
		Name:       in.names.Name,
		Version:    version.String(),
		Instance:   in.id,
		Ready:      in.whyNotReady() == "",
		Connected:  in.conn.IsConnected(),
		Problems:   len(in.ownProblems()),
		Processors: in.processors.Report(),
	}
	if s := in.session.Load(); s != nil {
		reading.Fleet = &metrics.Fleet{
			Partitions: s.streams.Log.Partitions(),
			Instances:  len(s.member.Live()),
			Vacant:     len(s.member.Plan().Vacant()),
			Owned:      len(s.partitions.Owned()),
		}
		s.service.Monitor.FillMetrics(ctx, &reading)
	}
	// The counts are read last, so that they include every message that FillMetrics saw as ended.
	reading.Activity = in.meter.Total()
	return reading
}
