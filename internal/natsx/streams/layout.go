package streams

import (
	"fmt"
	"slices"

	"github.com/nats-delayer/delayer/internal/natsx/budget"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/wire/assignment"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// maxSubjects is the highest number of patterns that a log captures.
const maxSubjects = 64

// Layout describes a deployment's streams. Call Clean on a Layout that has a user's values.
type Layout struct {
	Names names.Deployment
	// Subjects are the patterns of the targets whose messages the log captures.
	Subjects []string
	// Partitions is the number of partitions. Zero accepts the number that an existing log has, and
	// gives a new log the default.
	Partitions int
	// Replicas is the number of replicas of a stream that has to be created. Zero leaves the choice
	// to jetstream.ChooseReplicas.
	Replicas int
	// Budget gives each stream that has to be created its max_bytes.
	Budget budget.Budget
}

// Clean trims the subjects, drops those that are empty or repeated, and checks every field. It
// fills in no defaults.
func (l *Layout) Clean() error {
	subjects, err := cleanSubjects(l.Subjects)
	if err != nil {
		return err
	}
	l.Subjects = subjects
	if l.Partitions < 0 || l.Partitions > assignment.MaxPartitions {
		return fmt.Errorf("partitions is %d; use 1 to %d", l.Partitions, assignment.MaxPartitions)
	}
	if l.Replicas < 0 || l.Replicas > provision.MaxReplicas {
		return fmt.Errorf("replicas is %d; use 1 to %d", l.Replicas, provision.MaxReplicas)
	}
	return l.Budget.Check()
}

// SubjectsOrAll returns the subjects, or the default of ">" if there are none.
func (l *Layout) SubjectsOrAll() []string {
	if len(l.Subjects) == 0 {
		return []string{">"}
	}
	return l.Subjects
}

func cleanSubjects(given []string) ([]string, error) {
	var subjects []string
	for _, subject := range given {
		subject = header.Trim(subject)
		if subject == "" || slices.Contains(subjects, subject) {
			continue
		}
		if len(subjects) == maxSubjects {
			return nil, fmt.Errorf("the number of subjects is %d; use 1 to %d", len(given), maxSubjects)
		}
		if !names.IsPattern(subject) {
			return nil, fmt.Errorf("subjects: %s is not a subject pattern; write one like orders.>",
				problem.Quote(subject))
		}
		for _, earlier := range subjects {
			if names.Overlap(earlier, subject) {
				return nil, fmt.Errorf("subjects: %s and %s overlap, which nats-server refuses; keep the wider one",
					problem.Quote(earlier), problem.Quote(subject))
			}
		}
		subjects = append(subjects, subject)
	}
	return subjects, nil
}
