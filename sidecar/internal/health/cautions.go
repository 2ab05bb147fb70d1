package health

import (
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/problem"
)

const (
	// cautionTTL is how long a problem lasts after the last delivery that it is about.
	cautionTTL = time.Hour
	// maxCautions bounds the problems. Past it, the one with the oldest delivery is dropped.
	maxCautions = 16
	// maxCautionSubjects is how many subjects a problem names.
	maxCautionSubjects = 4
)

// Cautions are the deliveries that counted although no stream could have said that it refused them. Subjects with
// the same first token and cause make one problem, so a route in steady use does not hide another.
type Cautions struct {
	// warnings has a limit of its own, because such routes must not crowd out other warnings.
	warnings *Warnings

	mu sync.Mutex
	// groups is ordered by the last delivery, oldest first.
	groups []*caution
}

type caution struct {
	token, cause string
	subjects     []string
	hasMore      bool
	messages     int
	last         time.Time
}

func (c *caution) isOver() bool { return time.Since(c.last) > cautionTTL }

// NewCautions returns an empty list.
func NewCautions(logger *slog.Logger) *Cautions { return &Cautions{warnings: NewWarnings(logger)} }

// Add notes one such delivery. cause gives the fix. A subject is logged when a problem first names it.
func (c *Cautions) Add(subject, cause string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	token, _, _ := strings.Cut(subject, ".")
	group := &caution{token: token, cause: cause}
	isSame := func(other *caution) bool { return other.token == token && other.cause == cause }
	if i := slices.IndexFunc(c.groups, isSame); i >= 0 {
		if !c.groups[i].isOver() {
			group = c.groups[i]
		}
		c.groups = slices.Delete(c.groups, i, i+1)
	} else if len(c.groups) == maxCautions {
		c.groups = slices.Delete(c.groups, 0, 1)
	}
	c.groups = append(c.groups, group)

	group.messages++
	group.last = time.Now()
	switch {
	case slices.Contains(group.subjects, subject):
	case len(group.subjects) == maxCautionSubjects:
		group.hasMore = true
	default:
		group.subjects = append(group.subjects, subject)
		c.warnings.Warn("sent once and counted as delivered, but no stream could have said that it refused it",
			"subject", subject, "because", cause)
	}
}

// Problems describes the deliveries of the last hour.
func (c *Cautions) Problems() (problems []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, group := range c.groups {
		if group.isOver() {
			continue
		}
		var names []string
		for _, subject := range group.subjects {
			names = append(names, problem.Quote(subject))
		}
		if group.hasMore {
			names = append(names, "and others under "+problem.Quote(group.token))
		}
		problems = append(problems, fmt.Sprintf("messages for %s counted as delivered (%d so far), "+
			"but a stream may have refused them: %s", strings.Join(names, ", "), group.messages, group.cause))
	}
	slices.Sort(problems)
	return problems
}
