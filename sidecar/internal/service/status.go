package service

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/tracker"
)

const (
	maxRefusals = 20
	// statusPatience is how long a status waits for a partition to catch up. After that it shows the lag.
	statusPatience = time.Second
	// instancePatience is for an instance's counts. After that its lease has to do.
	instancePatience = 500 * time.Millisecond
)

type statusReport struct {
	Lag       uint64          `json:"lag"`
	Owner     string          `json:"owner"`
	Epoch     uint64          `json:"epoch"`
	ClaimedAt int64           `json:"claimed_at"`
	Stats     tracker.Stats   `json:"stats"`
	Pauses    []tracker.Pause `json:"pauses"`
	Problems  []string        `json:"problems"`
	// IndexUsage is the part of the index's limit that is taken.
	IndexUsage float64 `json:"index_usage"`
}

func (s *Service) statusOf(ctx context.Context, number int, partition Partition) (*statusReport, error) {
	r := &statusReport{Problems: partition.Problems()}
	briefly, stop := context.WithTimeout(ctx, statusPatience)
	defer stop()
	last, err := s.Log.Last(briefly, number, "")
	if err != nil {
		r.Problems = append(r.Problems, err.Error())
	}
	var census *tracker.Census
	look := func(t *tracker.Tracker) bool {
		if census == nil {
			census = &tracker.Census{AsOf: s.Now(), MaxRefusals: maxRefusals}
		}
		if !census.Step(t) {
			return false
		}
		var claim tracker.Claim
		claim, r.Epoch, r.ClaimedAt = t.Owner()
		r.Owner, r.Stats, r.Pauses = claim.Owner, census.Stats, t.Pauses()
		r.IndexUsage = float64(t.Weight()) / float64(claim.IndexLimit)
		// The server's own count would miss what it has sent and the instance has not applied.
		if t.Applied() < last {
			r.Lag = last - min(partition.Fed(), last-1)
		}
		return true
	}
	if partition.Inspect(briefly, last, look) == nil {
		return r, nil
	}
	return r, partition.Inspect(ctx, 0, look)
}

func (s *Service) status(ctx context.Context, _ string, _ struct{}) (api.StatusReply, error) {
	instances := make(chan []returned, 1)
	go func() { instances <- s.sendAll(ctx, errand{}, instancePatience) }()
	reports, errs := s.askAll(ctx, query{Status: true})
	var pauses [][]tracker.Pause
	status := api.StatusReply{Ended: map[string]uint64{}, Refusals: []api.Refusal{}, Problems: []string{}, Instances: []api.Instance{}, Processors: []api.ProcessorCounts{}}
	plan, owned := s.Fleet.Plan(), map[string][]int{}
	status.InstanceCount, status.Vacant = plan.Count, plan.Vacant()
	for number, r := range reports {
		partition := api.PartitionStatus{Partition: number}
		switch {
		case errs[number] != nil:
			status.Problems = append(status.Problems, errs[number].Error())
		case r.Status != nil:
			s.addPartition(&status, &partition, r.Status)
			pauses = append(pauses, r.Status.Pauses)
			owned[partition.Owner] = append(owned[partition.Owner], number)
		}
		status.Partitions = append(status.Partitions, partition)
	}
	if unowned := owned[""]; len(unowned) > 0 {
		status.Problems = append(status.Problems, fmt.Sprintf("partitions %v are waiting for an instance to claim them", unowned))
	}
	status.Paused = mergePauses(pauses)
	s.addSources(ctx, &status)
	for _, r := range <-instances {
		addInstance(&status, &r, owned[r.ID], plan.Waiting(r.ID))
	}
	// One that cannot join, as when storage is full, has not been asked.
	if !slices.ContainsFunc(status.Instances, func(in api.Instance) bool { return in.ID == s.Instance }) {
		status.Problems = append(status.Problems, s.Problems()...)
	}
	slices.SortFunc(status.Refusals, func(a, b api.Refusal) int { return a.Since.Compare(b.Since) })
	status.Refusals = status.Refusals[:min(len(status.Refusals), maxRefusals)]
	return status, nil
}

func (s *Service) addSources(ctx context.Context, status *api.StatusReply) {
	ctx, stop := context.WithTimeout(ctx, 2*statusPatience)
	defer stop()
	var err error
	if status.Sources, err = s.Log.SourceStates(ctx); err != nil {
		status.Problems = append(status.Problems, "the log's sources are unknown: "+err.Error())
	}
	status.Problems = append(status.Problems, sourceProblems(status.Sources)...)
}

func sourceProblems(sources []api.Source) (problems []string) {
	for _, source := range sources {
		if source.Error != "" {
			problems = append(problems, fmt.Sprintf("source %s:%s: %s", source.Stream, source.Filter, source.Error))
		}
	}
	return problems
}

func addInstance(status *api.StatusReply, r *returned, partitions []int, waiting string) {
	if r.err != nil {
		r.ProcessorReport = api.ProcessorReport{Version: r.Processors, Error: r.ProcessorError}
	}
	status.Instances = append(status.Instances, api.Instance{
		ID: r.ID, Host: r.Host, Version: r.Version, Indexes: r.indexes, Waiting: waiting, Processors: r.ProcessorReport.Version,
		Partitions: append([]int{}, partitions...),
	})
	if r.Problems == nil && r.Error != "" {
		r.Problems = []string{r.Error}
	}
	for _, problem := range r.Problems {
		status.Problems = append(status.Problems, r.name()+": "+problem)
	}
	for _, counts := range r.Counts {
		i := slices.IndexFunc(status.Processors, func(c api.ProcessorCounts) bool { return c.Name == counts.Name })
		if i < 0 {
			status.Processors = append(status.Processors, counts)
			continue
		}
		sum := &status.Processors[i]
		sum.Seen, sum.Filtered, sum.Deferred, sum.Failed = sum.Seen+counts.Seen, sum.Filtered+counts.Filtered, sum.Deferred+counts.Deferred, sum.Failed+counts.Failed
	}
}

func (s *Service) addPartition(status *api.StatusReply, partition *api.PartitionStatus, r *statusReport) {
	stats := &r.Stats
	partition.Epoch, partition.Pending, partition.Overdue = r.Epoch, stats.Pending, stats.Overdue
	if !s.Fleet.Gone(r.Owner, r.ClaimedAt) {
		partition.Owner = r.Owner
	}
	status.Lag = max(status.Lag, r.Lag)
	status.Pending += stats.Pending
	status.Overdue += stats.Overdue
	status.OverduePaused += stats.Paused
	status.Refusing += stats.Refusing
	status.NextDue, status.OverdueSince = earlier(status.NextDue, stats.NextDue), earlier(status.OverdueSince, stats.OldestDue)
	for state := tracker.Delivered; state <= tracker.Dead; state++ {
		status.Ended[state.String()] += stats.Ended[state]
	}
	for _, refusal := range stats.Refusals {
		if refusal.Lane == tracker.DeadLane {
			refusal.Lane = s.Names.Dead(">")
		}
		status.Refusals = append(status.Refusals, api.Refusal{Subject: refusal.Lane, Since: utc(refusal.Since), Reason: refusal.Reason, Waiting: refusal.Waiting})
	}
	for _, problem := range r.Problems {
		if !slices.Contains(status.Problems, problem) {
			status.Problems = append(status.Problems, problem)
		}
	}
}

// earlier takes the zero time and tracker.Never for none.
func earlier(t time.Time, nanos int64) time.Time {
	if nanos != tracker.Never && (t.IsZero() || utc(nanos).Before(t)) {
		return utc(nanos)
	}
	return t
}
