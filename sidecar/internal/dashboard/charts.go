package dashboard

import (
	"context"
	"time"

	"github.com/nats-delayer/delayer/internal/ops/activity"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/sidecar/internal/peer"
	"github.com/nats-delayer/delayer/sidecar/internal/request"
)

// maxForecastSeconds is how far ahead a forecast can look.
const maxForecastSeconds = 366 * 24 * 3600

// charts answers the page's requests for the data of its charts. All times in them are Unix seconds.
type charts struct {
	peers *peer.Client
	now   func() time.Time
}

// chartRequest asks for Steps intervals of Step seconds each.
//
// The intervals begin at multiples of Step, so that a chart's bars do not shift at every refresh.
// Offset is the viewer's offset from UTC in seconds, so that days begin at the viewer's midnight.
type chartRequest struct {
	Step   int64 `json:"step"`
	Steps  int   `json:"steps"`
	Offset int64 `json:"offset"`
}

// check refuses a request with too many steps, or one that spans more than maxSeconds.
func (r chartRequest) check(maxSeconds int64) error {
	if r.Steps < 1 || r.Steps > peer.MaxChartSteps || r.Step < 1 || r.Step > maxSeconds/int64(r.Steps) {
		return request.Invalid("%d steps of %d s: use 1 to %d steps, and at most %d s in all",
			r.Steps, r.Step, peer.MaxChartSteps, maxSeconds)
	}
	return nil
}

// stepStart returns the beginning of the step that contains a time.
func (r chartRequest) stepStart(t time.Time) int64 {
	seconds := t.Unix()
	return seconds - (seconds+r.Offset%r.Step)%r.Step
}

type forecastReply struct {
	From   int64 `json:"from"`
	Counts []int `json:"counts"`
}

// forecast counts the messages that come due in the current step and in those after it.
func (c *charts) forecast(ctx context.Context, _ string, r chartRequest) (forecastReply, error) {
	if err := r.check(maxForecastSeconds); err != nil {
		return forecastReply{}, err
	}
	from := r.stepStart(c.now())
	query := &peer.ForecastQuery{From: from * int64(time.Second), Width: r.Step * int64(time.Second), Steps: r.Steps}
	reports, err := c.peers.QueryAll(ctx, peer.Query{Forecast: query})
	if err != nil {
		return forecastReply{}, err
	}
	reply := forecastReply{From: from, Counts: make([]int, r.Steps)}
	for _, report := range reports {
		for step, count := range report.Forecast {
			reply.Counts[step] += count
		}
	}
	return reply, nil
}

type activityReply struct {
	From  int64          `json:"from"`
	Steps []activityStep `json:"steps"`
	// Whole covers all steps together.
	Whole activityStep `json:"whole"`
}

// activityStep is what happened during one step.
type activityStep struct {
	Scheduled uint64 `json:"scheduled"`
	Delivered uint64 `json:"delivered"`
	Cancelled uint64 `json:"cancelled"`
	// Other counts the messages that ended in any other way.
	Other uint64 `json:"other"`
	// Timed counts the deliveries whose lateness was measured. Median and P99 are in seconds.
	Timed  uint64  `json:"timed"`
	Median float64 `json:"median"`
	P99    float64 `json:"p99"`
}

func newActivityStep(c *activity.Counts) activityStep {
	return activityStep{
		Scheduled: c.Scheduled,
		Delivered: c.Ended[model.Delivered],
		Cancelled: c.Ended[model.Cancelled],
		Other:     c.Ended[model.Replaced] + c.Ended[model.Expired] + c.Ended[model.Filtered] + c.Ended[model.Dead],
		Timed:     c.Late.Count(),
		Median:    c.Late.Quantile(0.5).Seconds(),
		P99:       c.Late.Quantile(0.99).Seconds(),
	}
}

// activity adds up what the live instances have done in the steps before the current one.
func (c *charts) activity(ctx context.Context, _ string, r chartRequest) (activityReply, error) {
	if err := r.check(activity.KeptSeconds); err != nil {
		return activityReply{}, err
	}
	span := activity.Span{From: r.stepStart(c.now()) - r.Step*int64(r.Steps), Step: r.Step, Steps: r.Steps}
	sums := make([]activity.Counts, r.Steps)
	var whole activity.Counts
	for _, result := range c.peers.Broadcast(ctx, peer.InstanceRequest{Activity: &span}, optionalPartTimeout) {
		counts := result.Report.Activity
		for step := range min(len(counts), r.Steps) {
			sums[step].Add(&counts[step])
			whole.Add(&counts[step])
		}
	}
	reply := activityReply{From: span.From, Whole: newActivityStep(&whole)}
	for i := range sums {
		reply.Steps = append(reply.Steps, newActivityStep(&sums[i]))
	}
	return reply, nil
}
