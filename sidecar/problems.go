package sidecar

import (
	"cmp"
	"slices"
	"sync"
)

const maxFindings = 16

// damage is what an instance has found lost or corrupt. It is shown until the instance stops.
type damage struct {
	mu       sync.Mutex
	findings []string
}

func (in *instance) onDamage(finding string) {
	if in.damage.note(finding) {
		in.logger.Error("stored data is damaged", "finding", finding)
	}
}

func (d *damage) note(finding string) (isNew bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if isNew = !slices.Contains(d.findings, finding); isNew {
		d.findings = append(d.findings[max(len(d.findings)+1-maxFindings, 0):], finding)
	}
	return isNew
}

// shared are the problems that each of an instance's partitions has.
func (s *session) shared() []string {
	s.damage.mu.Lock()
	problems := slices.Clone(s.damage.findings)
	s.damage.mu.Unlock()
	if unsafe := s.unsafe.Load(); unsafe != nil {
		problems = append(problems, *unsafe)
	}
	if trouble := s.bucket.Trouble(); trouble != "" {
		problems = append(problems, trouble)
	}
	return problems
}

// Problems implements service.Partition.
func (p *partition) Problems() []string {
	problems := p.shared()
	for _, problem := range []*string{p.trouble.Load(), p.stuck.Load()} {
		if problem != nil {
			problems = append(problems, *problem)
		}
	}
	return problems
}

// ownProblems are the instance's, and of no partition.
func (in *instance) ownProblems() (problems []string) {
	if problem := cmp.Or(in.manager.Holding(), in.manager.Report().Error); problem != "" {
		problems = append(problems, problem)
	}
	if problem := in.file.problem.Load(); problem != nil {
		problems = append(problems, *problem)
	}
	if s := in.session.Load(); s != nil {
		problems = append(problems, s.followed.problems()...)
		// It has no partition to speak through.
		if !slices.ContainsFunc(s.followed.all(), func(p *partition) bool { return p.current.Load() }) {
			problems = append(problems, s.shared()...)
		}
	}
	return problems
}

// warn logs what can happen once for each message, at a bounded rate.
func (s *session) warn(msg string, attrs ...any) {
	if s.warnings.Allow() {
		s.logger.Warn(msg, attrs...)
	}
}
