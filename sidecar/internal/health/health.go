// Package health holds what an instance has to tell its operator: lasting problems, damage to stored
// data, and warnings. "delayer status" shows the problems and the damage. Every type here is safe for
// concurrent use.
package health

import (
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/time/rate"
)

// Problem is the description of one condition that lasts until it is fixed. Its zero value has none.
type Problem struct {
	text atomic.Pointer[string]
}

// Set describes the problem, and returns the description that it had before, or "".
func (p *Problem) Set(text string) (previous string) {
	if before := p.text.Swap(&text); before != nil {
		return *before
	}
	return ""
}

// Clear says that the problem is over.
func (p *Problem) Clear() { p.text.Store(nil) }

// Text returns the description, or "" if there is no problem.
func (p *Problem) Text() string {
	if text := p.text.Load(); text != nil {
		return *text
	}
	return ""
}

// NonEmpty returns the descriptions that are not "".
func NonEmpty(texts ...string) []string {
	return slices.DeleteFunc(texts, func(text string) bool { return text == "" })
}

// maxFindings is how many findings Damage keeps. Past that it drops the oldest.
const maxFindings = 16

// Damage is the stored data that an instance has found lost or corrupt. A finding is shown until
// the instance stops.
type Damage struct {
	logger *slog.Logger

	mu       sync.Mutex
	findings []string
}

// NewDamage returns an empty list.
func NewDamage(logger *slog.Logger) *Damage { return &Damage{logger: logger} }

// Report adds a finding, and logs it if it is new.
func (d *Damage) Report(finding string) {
	if d.Add(finding) {
		d.logger.Error("stored data is damaged", "finding", finding)
	}
}

// Add adds a finding without logging it, and reports whether it is new.
func (d *Damage) Add(finding string) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if slices.Contains(d.findings, finding) {
		return false
	}
	if len(d.findings) == maxFindings {
		d.findings = d.findings[1:]
	}
	d.findings = append(d.findings, finding)
	return true
}

// Findings returns a copy of the findings, oldest first.
func (d *Damage) Findings() []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Clone(d.findings)
}

// Warnings logs things that can happen once for each message, such as a dead letter. It drops
// warnings that would flood the log output.
type Warnings struct {
	logger  *slog.Logger
	limiter *rate.Limiter
}

// NewWarnings returns a logger that allows a burst of 20 warnings, and then one a second.
func NewWarnings(logger *slog.Logger) *Warnings {
	return &Warnings{logger: logger, limiter: rate.NewLimiter(1, 20)}
}

// Warn logs a warning, unless there have been too many. Its arguments are those of slog.Warn.
func (w *Warnings) Warn(msg string, attrs ...any) {
	if w.limiter.Allow() {
		w.logger.Warn(msg, attrs...)
	}
}
