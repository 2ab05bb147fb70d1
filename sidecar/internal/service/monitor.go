package service

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/nats-delayer/delayer/assign/fleet"
	"github.com/nats-delayer/delayer/internal/natsx/deadstore"
	"github.com/nats-delayer/delayer/internal/ops/metrics"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/level"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/sidecar/internal/peer"
	"github.com/nats-delayer/delayer/sidecar/internal/sourcing"
)

const (
	// maxRefusals is how many refusing targets a status lists.
	maxRefusals = 20
	// instanceReportTimeout is how long a status waits for an instance's report. After that it shows
	// what the instance's last heartbeat said.
	instanceReportTimeout = 500 * time.Millisecond
	// sourcesTimeout is how long a status waits for the state of the log's sources.
	sourcesTimeout = 2 * time.Second
)

// Monitor reports the status of the deployment, and this instance's part of the metrics. It has no
// state of its own, and is safe for concurrent use.
type Monitor struct {
	instance    string
	names       names.Deployment
	sources     *sourcing.Reporter
	fleet       *fleet.Member
	peers       *peer.Client
	local       *localPartitions
	deadLetters deadstore.Config
	ownProblems func() []string
	stalls      func(except []string) []string
	now         func() time.Time
}

// Status asks every partition and every instance, and adds up their reports. It never fails:
// whatever does not answer is listed among the problems.
func (m *Monitor) Status(ctx context.Context, _ string, _ struct{}) (api.StatusReply, error) {
	instances := make(chan []peer.InstanceResult, 1)
	go func() { instances <- m.peers.Broadcast(ctx, peer.InstanceRequest{}, instanceReportTimeout) }()
	reports, errs := m.peers.QueryEach(ctx, peer.Query{Status: true})
	plan := m.fleet.Plan()

	// The lists start empty and not nil, so that their JSON is [] and not null.
	status := api.StatusReply{
		FormatLevel:   int(level.Current),
		Ended:         map[string]uint64{},
		Refusals:      []api.Refusal{},
		Problems:      []string{},
		Instances:     []api.Instance{},
		Processors:    []api.ProcessorCounts{},
		InstanceCount: plan.Count,
		Vacant:        plan.Vacant(),
	}
	byOwner := m.addPartitions(&status, reports, errs)
	m.addSources(ctx, &status)
	reported := []string{m.instance}
	hasAnswered := false
	for _, result := range <-instances {
		id := result.Heartbeat.ID
		if result.Err == nil {
			reported = append(reported, id)
			hasAnswered = hasAnswered || id == m.instance
		}
		addInstance(&status, &result, byOwner[id], plan.Waiting(id))
	}
	// If this instance could not join the fleet, for example because storage is full, it was not asked. If it
	// may not subscribe to its own subjects, it did not hear the question.
	if !hasAnswered {
		status.Problems = append(status.Problems, m.ownProblems()...)
	}
	// Another instance that could not join was not asked either.
	status.Problems = append(status.Problems, m.stalls(reported)...)
	return status, nil
}

// addPartitions adds each partition's report or error to the status. It returns the partitions of
// each owner.
func (m *Monitor) addPartitions(status *api.StatusReply, reports []peer.Report, errs []error) map[string][]int {
	byOwner := map[string][]int{}
	var pauses [][]peer.Pause
	for number := range reports {
		partition := api.PartitionStatus{Partition: number}
		report := reports[number].Status
		switch {
		case errs[number] != nil:
			status.Problems = append(status.Problems, errs[number].Error())
		case report != nil:
			partition.Epoch = report.Epoch
			partition.Pending = report.Stats.Pending
			partition.Overdue = report.Stats.Overdue
			if !m.fleet.Gone(report.Owner, report.ClaimedAt) {
				partition.Owner = report.Owner
			}
			byOwner[partition.Owner] = append(byOwner[partition.Owner], number)
			pauses = append(pauses, report.Pauses)
			m.addToTotals(status, report)
		}
		status.Partitions = append(status.Partitions, partition)
	}
	if unowned := byOwner[""]; len(unowned) > 0 {
		// "delayer doctor" recognizes this problem by the end of its text.
		status.Problems = append(status.Problems,
			fmt.Sprintf("partitions %v are waiting for an instance to claim them", unowned))
	}
	status.Paused = mergePauses(pauses)
	slices.SortFunc(status.Refusals, func(a, b api.Refusal) int { return a.Since.Compare(b.Since) })
	status.Refusals = status.Refusals[:min(len(status.Refusals), maxRefusals)]
	return byOwner
}

// addToTotals adds one partition's counts, refusals and problems to those of the deployment.
func (m *Monitor) addToTotals(status *api.StatusReply, report *peer.StatusReport) {
	stats := &report.Stats
	status.FormatLevel = min(status.FormatLevel, report.Level)
	status.Lag = max(status.Lag, report.Lag)
	status.Pending += stats.Pending
	status.Overdue += stats.Overdue
	status.OverduePaused += stats.Paused
	status.OverdueRateLimited += stats.RateLimited
	status.Refusing += stats.Refusing
	status.NextDue = earlier(status.NextDue, stats.NextDue)
	status.OverdueSince = earlier(status.OverdueSince, stats.OldestDue)
	for state := model.Delivered; state <= model.Dead; state++ {
		status.Ended[state.String()] += stats.Ended[state]
	}
	for _, refusal := range stats.Refusals {
		subject := refusal.Subject
		if subject == model.DeadLetterQueue {
			subject = m.names.Dead(">")
		}
		status.Refusals = append(status.Refusals, api.Refusal{
			Subject: subject,
			Since:   utc(refusal.Since),
			Reason:  refusal.Reason,
			Waiting: refusal.Waiting,
		})
	}
	for _, problem := range report.Problems {
		if !slices.Contains(status.Problems, problem) {
			status.Problems = append(status.Problems, problem)
		}
	}
}

// earlier returns the earlier of two times. The zero time and model.Never each stand for no time.
func earlier(t time.Time, nanos int64) time.Time {
	if nanos != model.Never && (t.IsZero() || utc(nanos).Before(t)) {
		return utc(nanos)
	}
	return t
}

func (m *Monitor) addSources(ctx context.Context, status *api.StatusReply) {
	ctx, stop := context.WithTimeout(ctx, sourcesTimeout)
	defer stop()
	sources, err := m.sources.States(ctx)
	if err != nil {
		status.Problems = append(status.Problems, "the log's sources are unknown: "+err.Error())
	}
	status.Sources = sources
	status.Problems = append(status.Problems, sourceProblems(sources)...)
}

func sourceProblems(sources []api.Source) []string {
	var problems []string
	for _, source := range sources {
		if source.Error != "" {
			problems = append(problems, fmt.Sprintf("source %s:%s: %s", source.Stream, source.Filter, source.Error))
		}
	}
	return problems
}

// addInstance adds an instance, its problems and its processors' counts to the status.
func addInstance(status *api.StatusReply, result *peer.InstanceResult, partitions []int, waiting string) {
	heartbeat := &result.Heartbeat
	processors := result.Report.ProcessorReport
	if result.Err != nil {
		processors = api.ProcessorReport{Version: heartbeat.Processors, Error: heartbeat.ProcessorError}
	}
	status.Instances = append(status.Instances, api.Instance{
		ID:           heartbeat.ID,
		Host:         heartbeat.Host,
		Version:      heartbeat.Version,
		Indexes:      result.Indexes,
		Waiting:      waiting,
		Processors:   processors.Version,
		ConfigNotice: processors.Notice,
		Partitions:   append([]int{}, partitions...),
	})

	problems := result.Report.Problems
	if problems == nil && processors.Error != "" {
		problems = []string{processors.Error}
	}
	for _, problem := range problems {
		status.Problems = append(status.Problems, result.Label()+": "+problem)
	}

	for _, counts := range processors.Counts {
		i := slices.IndexFunc(status.Processors, func(c api.ProcessorCounts) bool { return c.Name == counts.Name })
		if i < 0 {
			status.Processors = append(status.Processors, counts)
			continue
		}
		status.Processors[i].Add(counts)
	}
	api.LimitSamples(status.Processors)
}

// CountDeadLetters returns the number of dead letters, or nil if their stream does not answer.
func (m *Monitor) CountDeadLetters(ctx context.Context) *uint64 {
	store, err := deadstore.Open(ctx, m.deadLetters)
	if err != nil {
		return nil
	}
	count := store.Count()
	return &count
}

// FillMetrics sets a reading's backlog, dead letters and sources, and adds to its count of
// problems. It looks only at the partitions that this instance follows, and asks no other instance.
func (m *Monitor) FillMetrics(ctx context.Context, reading *metrics.Reading) {
	reports := make([]*peer.StatusReport, m.peers.PartitionCount)
	errs := make([]error, len(reports))
	var group sync.WaitGroup
	for number := range reports {
		if partition, _ := m.local.lookup(number); partition != nil {
			group.Go(func() { reports[number], errs[number] = m.local.status(ctx, number, partition) })
		}
	}
	group.Go(func() { reading.DeadLetters = m.CountDeadLetters(ctx) })
	group.Go(func() {
		// If the log does not answer, the partitions report that as a problem.
		reading.Sources, _ = m.sources.States(ctx)
	})
	group.Wait()

	problems := sourceProblems(reading.Sources)
	backlog := &metrics.Backlog{}
	isComplete := true
	for number, report := range reports {
		err := errs[number]
		if report == nil || peer.IsRetryable(err) {
			continue // The partition is on another instance.
		}
		problems = append(problems, report.Problems...)
		if err != nil {
			problems = append(problems, err.Error())
			isComplete = false
			continue
		}
		m.addToBacklog(backlog, report)
	}
	// A backlog that lacks a partition would look smaller than it is, so it is left out.
	if isComplete {
		reading.Backlog = backlog
	}
	slices.Sort(problems)
	reading.Problems += len(slices.Compact(problems))
}

// addToBacklog adds one partition. Only its owner counts its messages, so that the metrics of all
// instances can be summed.
func (m *Monitor) addToBacklog(backlog *metrics.Backlog, report *peer.StatusReport) {
	backlog.Lag = max(backlog.Lag, report.Lag)
	if report.Owner != m.instance {
		return
	}
	stats := &report.Stats
	backlog.Pending += stats.Pending
	backlog.Overdue += stats.Overdue
	backlog.Paused += stats.Paused
	backlog.RateLimited += stats.RateLimited
	backlog.Refusing += stats.Refusing
	backlog.Pauses = max(backlog.Pauses, len(report.Pauses))
	backlog.IndexUsage = max(backlog.IndexUsage, report.IndexUsage)
	if stats.OldestDue != model.Never {
		backlog.OldestOverdue = max(backlog.OldestOverdue, time.Duration(m.now().UnixNano()-stats.OldestDue))
	}
}
