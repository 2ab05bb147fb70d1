package sidecar

import (
	"context"
	"time"

	"github.com/nats-delayer/delayer/internal/ops/activity"
	"github.com/nats-delayer/delayer/internal/ops/metrics"
	"github.com/nats-delayer/delayer/internal/ops/version"
	"github.com/nats-delayer/delayer/tracker"
)

// tally is what a partition has yet to tell the instance's meter, and the tracker's counts as of the last time.
type tally struct {
	activity.Counts
	pending int
	ended   [tracker.Dead + 1]uint64
}

// count passes on what has happened. Only an owner's counts, so that instances add up and a replay adds nothing.
func (p *partition) count() {
	t := &p.tally
	pending, ended := p.tracker.Counts()
	if p.owner != nil {
		t.Scheduled = uint64(pending - t.pending) // if it wraps, the endings bring it back
		for state := range ended {
			t.Ended[state] = ended[state] - t.ended[state]
			t.Scheduled += t.Ended[state]
		}
	}
	if t.pending, t.ended = pending, ended; t.Counts != (activity.Counts{}) {
		p.meter.Add(p.clock.now()/int64(time.Second), &t.Counts)
		t.Counts = activity.Counts{}
	}
}

func (in *instance) readMetrics(ctx context.Context) metrics.Reading {
	r := metrics.Reading{
		Name: in.names.Name, Version: version.String(), Instance: in.id, Ready: in.notReady() == "", Connected: in.conn.IsConnected(),
		Problems: len(in.ownProblems()), Processors: in.manager.Report(),
	}
	if s := in.session.Load(); s != nil {
		r.Fleet = &metrics.Fleet{Partitions: s.log.Partitions(), Instances: len(s.member.Live()), Vacant: len(s.member.Plan().Vacant())}
		for _, p := range s.followed.all() {
			if p.owning.Load() {
				r.Fleet.Owned++
			}
		}
		s.service.Survey(ctx, &r)
	}
	// Last, so that it has whatever the survey has seen end.
	r.Activity = in.meter.Total()
	return r
}
