package service

import (
	"bytes"
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/nats-delayer/delayer/internal/config/conf"
	"github.com/nats-delayer/delayer/internal/ops/activity"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/sidecar/internal/checkpoint"
	"github.com/nats-delayer/delayer/sidecar/internal/peer"
	"github.com/nats-delayer/delayer/swap"
	"github.com/nats-delayer/delayer/tracker"
)

// ErrMoved means that this instance does not follow a partition, or has stopped following it.
var ErrMoved = &api.Error{
	Status: api.Unavailable,
	Code:   peer.CodeMoved,
	Text:   "the partition is moving to another instance; try again",
}

// Partition is a partition that this instance follows. Any goroutine may call its methods. Those
// that wait return ErrMoved if the instance stops following the partition meanwhile.
type Partition interface {
	// Inspect calls look on the partition's goroutine, once the log has been applied up to the
	// sequence after. It calls look again, between other work, until look reports that it is done.
	// When Inspect returns, look is not running.
	Inspect(ctx context.Context, after uint64, look func(*tracker.Partition) (done bool)) error
	// Fetch returns a pending message with its body. The body is nil if there is no such message.
	Fetch(ctx context.Context, subject, id string) (model.Message, *codec.Body, error)
	// Extract runs a sweep as Inspect would, and returns about budget bytes of the messages found.
	Extract(ctx context.Context, after uint64, sweep *model.Sweep, budget int) (*checkpoint.Extract, error)
	// Problems lists what keeps the partition from working, and the damage that has been found.
	Problems() []string
	// LastQueuedSeq returns the sequence up to which the log has been read for this partition.
	LastQueuedSeq() uint64
}

const (
	// statusCatchUpTimeout is how long a status waits for a partition to catch up with the log.
	// After that it reports what the partition has, and the lag.
	statusCatchUpTimeout = time.Second
	// knownKeysPerStep is how many keys of an import are looked up before the partition does other work.
	knownKeysPerStep = 512
)

// localPartitions answers queries from the partitions that this instance follows, whether this
// instance or another one asks. It implements [peer.LocalPartitions], and is safe for concurrent use.
type localPartitions struct {
	lookup        func(number int) (_ Partition, current bool)
	leaders       *leaders
	validate      *validator
	maxReplyBytes func() int
	now           func() time.Time
	// bodyReader reads the bodies for an export from their pages.
	bodyReader checkpoint.ExtractReader
}

// IsCurrent reports whether this instance follows a partition and has caught up with its log.
func (l *localPartitions) IsCurrent(number int) bool {
	_, current := l.lookup(number)
	return current
}

// Query answers a query about one partition.
func (l *localPartitions) Query(ctx context.Context, q peer.Query) (peer.Report, error) {
	partition, _ := l.lookup(q.Partition)
	if partition == nil {
		return peer.Report{}, ErrMoved
	}
	var report peer.Report
	var err error
	switch {
	case q.Get != nil:
		err = l.inspect(ctx, q.Partition, partition, q.Get.Target, getStep(q.Get, &report))
	case q.Content != nil:
		report.Content, err = fetchContent(ctx, partition, q.Content, l.maxReplyBytes()/2)
	case q.List != nil:
		err = l.inspect(ctx, q.Partition, partition, "", listStep(q.List, &report))
		fitPage(&report, l.maxReplyBytes())
	case q.Sweep != nil:
		err = l.inspect(ctx, q.Partition, partition, "", sweepStep(q.Sweep, &report))
	case q.Forecast != nil:
		err = l.inspect(ctx, q.Partition, partition, "", forecastStep(q.Forecast, &report))
	case q.Known != nil:
		err = l.inspect(ctx, q.Partition, partition, "", knownStep(q.Known, &report))
	case q.HasHolds != nil:
		err = l.inspect(ctx, q.Partition, partition, "", hasHoldsStep(q.HasHolds, &report))
	case q.ExportedIDs != nil:
		err = l.inspect(ctx, q.Partition, partition, "", exportedIDsStep(q.ExportedIDs, &report))
	case q.Pauses:
		err = l.inspect(ctx, q.Partition, partition, "", pausesStep(&report))
	default:
		report.Status, err = l.status(ctx, q.Partition, partition)
	}
	return report, err
}

// step does a short part of a query's work, on the partition's goroutine. It is called until it
// reports that it is done, and by then it has put its result in the report.
type step func(*tracker.Partition) (done bool)

// inspect runs a query's steps once the partition has applied all that the log now holds for a
// target. An empty target stands for the whole partition.
func (l *localPartitions) inspect(ctx context.Context, number int, partition Partition, target string, look step) error {
	last, err := l.leaders.last(ctx, number, target)
	if err != nil {
		return err
	}
	if err := partition.Inspect(ctx, last, look); err != nil {
		return fmt.Errorf("partition %d is still reading the log; try again: %w", number, err)
	}
	return nil
}

func selectorFor(s peer.Selection) model.Selector {
	return model.Selector{
		Subject:   func(subject string) bool { return names.Match(s.Pattern, subject) },
		Tag:       s.Tag,
		DueFrom:   s.DueFrom,
		DueBefore: s.DueBefore,
	}
}

func getStep(q *peer.GetQuery, report *peer.Report) step {
	return func(t *tracker.Partition) bool {
		m, found := t.Get(q.Target, q.ID)
		if !found {
			// The message may be in a part of the history that has not been loaded yet.
			return !t.AwaitsHistory()
		}
		report.Messages = []api.Message{describeWithReason(t, &m)}
		return true
	}
}

func listStep(q *peer.ListQuery, report *peer.Report) step {
	limit := min(max(q.Limit, 1), api.MaxPage)
	selector := selectorFor(q.Selection)
	selector.IDPrefix = q.IDPrefix
	selector.Recurring = q.Recurring
	if digits, isSeq := strings.CutPrefix(q.IDPrefix, "#"); isSeq {
		// If this is not a number, the result is zero, and no message has that sequence.
		selector.Seq, _ = strconv.ParseUint(digits, 10, 64)
	}
	listing := &model.Listing{
		Selector: selector,
		AfterDue: q.AfterDue,
		AfterSeq: q.AfterSeq,
		Limit:    limit + 1, // The extra message shows whether there are more.
	}
	return func(t *tracker.Partition) bool {
		if !t.StepListing(listing) {
			return false
		}
		report.More = len(listing.Messages) > limit
		for i := range min(len(listing.Messages), limit) {
			report.Messages = append(report.Messages, describeWithReason(t, &listing.Messages[i]))
		}
		return true
	}
}

func sweepStep(q *peer.SweepQuery, report *peer.Report) step {
	sweep := &model.Sweep{Selector: selectorFor(q.Selection), Next: q.Next, UpTo: q.UpTo, Limit: sweepLimit(q)}
	return func(t *tracker.Partition) bool {
		if !t.StepSweep(sweep) {
			return false
		}
		report.Sweep = &peer.SweepReport{Count: len(sweep.Seqs), Next: sweep.Next}
		if !q.CountOnly {
			report.Sweep.Seqs = sweep.Seqs
		}
		return true
	}
}

func forecastStep(q *peer.ForecastQuery, report *peer.Report) step {
	report.Forecast = make([]int, min(max(q.Steps, 1), peer.MaxChartSteps))
	forecast := &model.Forecast{From: q.From, Width: max(q.Width, 1), Counts: report.Forecast}
	return func(t *tracker.Partition) bool { return t.StepForecast(forecast) }
}

func knownStep(q *peer.KnownQuery, report *peer.Report) step {
	known := &peer.KnownReport{}
	report.Known = known
	return func(t *tracker.Partition) bool {
		if t.AwaitsHistory() {
			return false
		}
		remaining := q.Keys[len(known.States):]
		for _, key := range remaining[:min(knownKeysPerStep, len(remaining))] {
			subject, id, _ := bytes.Cut(key.Name, []byte(" "))
			imported := model.Message{Subject: string(subject), Content: model.Content{ID: string(id)}, Due: key.Due}
			if failure, isRetry := header.ParseFailure(uint64(key.Attempt), key.Delivery); isRetry {
				imported.RetryOf = failure
			}
			known.States = append(known.States, byte(t.KnownState(&imported, key.Scheduled)))
		}
		known.HasReceipt = q.Receipt != "" && t.HoldsTag(receiptTagPrefix+q.Receipt)
		return len(known.States) == len(q.Keys)
	}
}

func pausesStep(report *peer.Report) step {
	return func(t *tracker.Partition) bool {
		report.Pauses = describePauses(t)
		return true
	}
}

// status counts a partition's messages. Unlike the other queries, it also answers if the log cannot
// be reached or the partition is far behind. The report is never nil, and has the partition's
// problems even after an error.
func (l *localPartitions) status(ctx context.Context, number int, partition Partition) (*peer.StatusReport, error) {
	report := &peer.StatusReport{Problems: partition.Problems()}
	catchUp, stop := context.WithTimeout(ctx, statusCatchUpTimeout)
	defer stop()
	last, err := l.leaders.last(catchUp, number, "")
	if err != nil {
		report.Problems = append(report.Problems, err.Error())
	}
	look := l.statusStep(partition, last, report)
	if err := partition.Inspect(catchUp, last, look); err == nil {
		return report, nil
	}
	return report, partition.Inspect(ctx, 0, look)
}

// statusStep measures the lag against last, the partition's last sequence in the log.
func (l *localPartitions) statusStep(partition Partition, last uint64, report *peer.StatusReport) step {
	var scan *model.StatsScan
	return func(t *tracker.Partition) bool {
		if scan == nil {
			// Read the clock only now, since the partition may have taken a while to catch up.
			scan = &model.StatsScan{AsOf: l.now().UnixNano(), MaxRefusals: maxRefusals}
		}
		if !t.StepStats(scan) {
			return false
		}
		claim, epoch, claimedAt := t.Owner()
		report.Owner = claim.Owner
		report.Epoch = epoch
		report.ClaimedAt = claimedAt
		report.Level = int(claim.Level)
		report.Stats = describeStats(&scan.Stats)
		report.Pauses = describePauses(t)
		report.IndexUsage = float64(t.EstimatedBytes()) / float64(claim.IndexLimit)
		// The consumer's own pending count would miss what has been sent but not yet applied.
		if t.Applied() < last {
			report.Lag = last - min(partition.LastQueuedSeq(), last-1)
		}
		return true
	}
}

// fetchContent returns up to maxBytes of a message's headers and body together, or nil if the
// message has ended. It keeps each header whole or leaves it out.
func fetchContent(ctx context.Context, partition Partition, q *peer.ContentQuery, maxBytes int) (*peer.Content, error) {
	_, body, err := partition.Fetch(ctx, q.Target, q.ID)
	if body == nil {
		return nil, err
	}
	if body.Lost {
		return &peer.Content{Lost: true}, nil
	}
	packed := body.Header
	if len(packed) > maxBytes {
		packed = packed[:strings.LastIndexByte(packed[:maxBytes], '\n')+1]
	}
	data := ClipBody(body.Data, min(max(q.BodyBytes, 0), maxBytes-len(packed)))
	return &peer.Content{
		Header:  []byte(packed),
		Body:    data,
		Size:    len(body.Data),
		Clipped: len(packed) < len(body.Header) || len(data) < len(body.Data),
	}, nil
}

// ClipBody returns up to limit bytes from the start of a body. It does not split a UTF-8
// character, so the beginning of a text is still valid text.
func ClipBody(body []byte, limit int) []byte {
	if len(body) <= limit {
		return body
	}
	end := limit
	for end > max(limit-utf8.UTFMax, 0) && !utf8.RuneStart(body[end]) {
		end--
	}
	return body[:end]
}

// localInstance answers the peer requests that concern this instance as a whole. It implements
// [peer.LocalInstance], and is safe for concurrent use.
type localInstance struct {
	manager  *swap.Manager
	versions *swap.VersionStore
	meter    *activity.Meter
	problems func() []string
}

// Handle does what a request asks for, and reports the instance's processors and problems.
func (l *localInstance) Handle(ctx context.Context, r peer.InstanceRequest) (peer.InstanceReport, error) {
	var report peer.InstanceReport
	if r.Check != nil {
		if err := l.check(ctx, r.Check); err != nil {
			report.Refusal = err.Error()
		}
	}
	if r.Sync {
		if err := l.manager.Sync(ctx, l.versions); err != nil {
			return peer.InstanceReport{}, err
		}
	}
	if span := r.Activity; span != nil && span.Step > 0 && span.Steps > 0 && span.Steps <= peer.MaxChartSteps {
		report.Activity = l.meter.Over(*span)
	}
	report.ProcessorReport = l.manager.Report()
	report.Problems = l.problems()
	return report, nil
}

// check returns the reason that this instance cannot build a file's processors, if there is one.
func (l *localInstance) check(ctx context.Context, f *api.File) error {
	file, err := conf.Parse(f.Name, f.Text)
	if err != nil {
		return err
	}
	return l.manager.Check(ctx, file)
}
