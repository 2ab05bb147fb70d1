package service

import (
	"cmp"
	"context"
	"time"

	"github.com/nats-delayer/delayer/internal/ops/activity"
	"github.com/nats-delayer/delayer/tracker"
)

const (
	maxSteps    = 120
	maxForecast = 366 * 24 * 3600
)

// chartRequest asks for so many steps of so many seconds. They begin at multiples of their length, less
// Offset, so that a chart stands still between its steps and its days are the viewer's.
type chartRequest struct {
	Step   int64 `json:"step"`
	Steps  int   `json:"steps"`
	Offset int64 `json:"offset"`
}

// currentStep returns the second at which that began.
func (s *Service) currentStep(r chartRequest, maxSeconds int64) (int64, error) {
	if r.Steps < 1 || r.Steps > maxSteps || r.Step < 1 || r.Step > maxSeconds/int64(r.Steps) {
		return 0, badRequest("%d steps of %d s: use 1 to %d steps, and at most %d s in all", r.Steps, r.Step, maxSteps, maxSeconds)
	}
	now := s.now().Unix()
	return now - (now+r.Offset%r.Step)%r.Step, nil
}

type forecastQuery struct {
	From  int64 `json:"from"`
	Width int64 `json:"width"`
	Steps int   `json:"steps"`
}

func (q *forecastQuery) into(r *report) func(*tracker.Tracker) bool {
	r.Forecast = make([]int, min(max(q.Steps, 1), maxSteps))
	return (&tracker.Forecast{From: q.From, Width: max(q.Width, 1), Counts: r.Forecast}).Step
}

type forecast struct {
	From   int64 `json:"from"`
	Counts []int `json:"counts"`
}

// forecast counts what comes due in the current step and those after it.
func (s *Service) forecast(ctx context.Context, _ string, r chartRequest) (forecast, error) {
	from, err := s.currentStep(r, maxForecast)
	if err != nil {
		return forecast{}, err
	}
	reports, errs := s.askAll(ctx, query{Forecast: &forecastQuery{From: from * int64(time.Second), Width: r.Step * int64(time.Second), Steps: r.Steps}})
	f := forecast{From: from, Counts: make([]int, r.Steps)}
	for _, report := range reports {
		for step, count := range report.Forecast {
			f.Counts[step] += count
		}
	}
	return f, cmp.Or(errs...)
}

type recent struct {
	From  int64        `json:"from"`
	Steps []recentStep `json:"steps"`
	Whole recentStep   `json:"whole"`
}

// recentStep has its lateness in seconds.
type recentStep struct {
	Scheduled uint64  `json:"scheduled"`
	Delivered uint64  `json:"delivered"`
	Cancelled uint64  `json:"cancelled"`
	Other     uint64  `json:"other"`
	Timed     uint64  `json:"timed"`
	Median    float64 `json:"median"`
	P99       float64 `json:"p99"`
}

func stepOf(c *activity.Counts) recentStep {
	return recentStep{
		Scheduled: c.Scheduled, Delivered: c.Ended[tracker.Delivered], Cancelled: c.Ended[tracker.Cancelled],
		Other: c.Ended[tracker.Replaced] + c.Ended[tracker.Expired] + c.Ended[tracker.Filtered] + c.Ended[tracker.Dead],
		Timed: c.Late.Count(), Median: c.Late.Quantile(0.5).Seconds(), P99: c.Late.Quantile(0.99).Seconds(),
	}
}

// activity adds up what the live instances have done in the steps before the current one.
func (s *Service) activity(ctx context.Context, _ string, r chartRequest) (recent, error) {
	end, err := s.currentStep(r, activity.KeptSeconds)
	if err != nil {
		return recent{}, err
	}
	span := activity.Span{From: end - r.Step*int64(r.Steps), Step: r.Step, Steps: r.Steps}
	sums, whole := make([]activity.Counts, r.Steps), activity.Counts{}
	for _, instance := range s.sendAll(ctx, errand{Activity: &span}, statusPatience) {
		for step := range min(len(instance.Activity), r.Steps) {
			sums[step].Add(&instance.Activity[step])
			whole.Add(&instance.Activity[step])
		}
	}
	reply := recent{From: span.From, Whole: stepOf(&whole)}
	for i := range sums {
		reply.Steps = append(reply.Steps, stepOf(&sums[i]))
	}
	return reply, nil
}
