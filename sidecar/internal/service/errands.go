package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-delayer/delayer/assign/fleet"
	"github.com/nats-delayer/delayer/internal/config/conf"
	"github.com/nats-delayer/delayer/internal/ops/activity"
	"github.com/nats-delayer/delayer/internal/processor"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/wire/api"
)

const (
	// fleetPatience outlasts the lease of an instance that has just died.
	fleetPatience = 4 * time.Second
	livenessCheck = 100 * time.Millisecond
)

// errand is for one instance. With no field set it only asks for the report.
type errand struct {
	Check *api.File `json:"check,omitempty"`
	Sync  bool      `json:"sync,omitempty"`

	Activity *activity.Span `json:"activity,omitempty"`
}

type errandReport struct {
	api.ProcessorReport
	// Refusal is why the file that was checked cannot be built there.
	Refusal  string   `json:"refusal,omitempty"`
	Problems []string `json:"problems,omitempty"`

	Activity []activity.Counts `json:"activity,omitempty"`
}

func (s *Service) errandSubject(instance string) string {
	return s.Names.Inner("errand", "for", instance)
}

func (s *Service) runErrand(ctx context.Context, _ string, e errand) (r errandReport, err error) {
	if e.Check != nil {
		file, err := conf.Parse(e.Check.Name, e.Check.Text)
		if err == nil {
			err = s.Processors.Check(ctx, file)
		}
		if err != nil {
			r.Refusal = err.Error()
		}
	}
	if e.Sync {
		err = s.Processors.Sync(ctx, s.Versions)
	}
	if span := e.Activity; span != nil && span.Step > 0 && span.Steps > 0 && span.Steps <= maxSteps {
		r.Activity = s.Meter.Over(*span)
	}
	r.ProcessorReport, r.Problems = s.Processors.Report(), s.Problems()
	return r, err
}

// returned is an instance's report, or why there is none.
type returned struct {
	fleet.Beat
	indexes []int
	errandReport
	err error
}

func (r *returned) name() string {
	return fmt.Sprintf("instance %s (index %s, on %s)", r.ID, cmp.Or(fleet.Ranges(r.indexes), "none"), r.Host)
}

// sendAll waits for each live instance, or until it is no longer live.
func (s *Service) sendAll(ctx context.Context, e errand, patience time.Duration) []returned {
	ctx, stop := context.WithTimeout(ctx, patience)
	defer stop()
	var all []returned
	for _, beat := range s.Fleet.Live() {
		all = append(all, returned{Beat: beat, indexes: s.Fleet.Plan().Indexes(beat.ID)})
	}
	slices.SortStableFunc(all, func(a, b returned) int { return fleet.ByIndex(a.indexes, b.indexes) })
	var group sync.WaitGroup
	for i := range all {
		group.Go(func() { all[i].errandReport, all[i].err = s.send(ctx, all[i].ID, e) })
	}
	group.Wait()
	return slices.DeleteFunc(all, func(r returned) bool { return r.err != nil && s.Fleet.Gone(r.ID, 0) })
}

func (s *Service) send(ctx context.Context, instance string, e errand) (errandReport, error) {
	for {
		r, err := askPeer[errandReport](ctx, s, instance, s.errandSubject(instance), e)
		if !isElsewhere(err) || s.Fleet.Gone(instance, 0) || !wait.Sleep(ctx, livenessCheck) {
			return r, err
		}
	}
}

func (s *Service) checkEverywhere(ctx context.Context, file *conf.File) error {
	all := s.sendAll(ctx, errand{Check: &api.File{Name: file.Name, Text: file.Text}}, fleetPatience)
	if len(all) == 0 {
		return errors.New("this instance does not know the others yet, and changed nothing; try again")
	}
	var refusals []string
	for _, r := range all {
		if r.err != nil {
			return fmt.Errorf("%s did not say whether it can build the processors (%w), so nothing was changed; try again", r.name(), r.err)
		}
		if r.Refusal != "" {
			refusals = append(refusals, r.name()+" cannot build it: "+r.Refusal)
		}
	}
	switch {
	case refusals == nil:
		return nil
	case !slices.ContainsFunc(all, func(r returned) bool { return r.Refusal != all[0].Refusal }):
		return processor.BadProcessors(errors.New(all[0].Refusal))
	}
	return processor.BadProcessors(fmt.Errorf("nothing was changed, because %s", strings.Join(refusals, "; and ")))
}

func (s *Service) syncEverywhere(ctx context.Context, version uint64) (running []string, _ error) {
	var failures []string
	for _, r := range s.sendAll(ctx, errand{Sync: true}, fleetPatience) {
		switch {
		case r.err != nil:
			failures = append(failures, fmt.Sprintf("%s did not confirm it: %v", r.name(), r.err))
		case r.ProcessorReport.Version < version:
			failures = append(failures, fmt.Sprintf("%s still runs version %d: %s", r.name(), r.ProcessorReport.Version, r.Error))
		default:
			running = append(running, r.ID)
		}
	}
	if failures != nil {
		return nil, &api.Error{Status: api.Unconfirmed, Code: "not_running", Text: fmt.Sprintf(
			"version %d is stored, but %s; it keeps trying, so see the status, or roll back", version, strings.Join(failures, "; and "))}
	}
	return running, nil
}
