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
	d := &in.damage
	d.mu.Lock()
	defer d.mu.Unlock()
	if !slices.Contains(d.findings, finding) {
		in.logger.Error("stored data is damaged", "finding", finding)
		d.findings = append(d.findings[max(len(d.findings)+1-maxFindings, 0):], finding)
	}
}

// Problems implements service.Partition.
func (p *partition) Problems() []string {
	p.damage.mu.Lock()
	problems := slices.Clone(p.damage.findings)
	p.damage.mu.Unlock()
	for _, problem := range []*string{p.trouble.Load(), p.stuck.Load(), p.unsafe.Load()} {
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
	}
	return problems
}

// warn logs what can happen once for each message, at a bounded rate.
func (s *session) warn(msg string, attrs ...any) {
	if s.warnings.Allow() {
		s.logger.Warn(msg, attrs...)
	}
}
