package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/transfer"
)

// importResult is what the command prints.
type importResult struct {
	Imported int            `json:"imported"`
	Pending  int            `json:"already_pending"`
	Ended    int            `json:"already_ended"`
	Bad      []transfer.Bad `json:"bad"`
	Flaws    []string       `json:"not_whole,omitempty"`
	// StoppedAt is the first line of which it is not known what became of it.
	StoppedAt int  `json:"stopped_at,omitempty"`
	DryRun    bool `json:"dry_run,omitempty"`

	again          bool
	pending, ended lineRanges
}

// ofARepeat says what another run would do to the lines that this one has imported.
func (r *importResult) ofARepeat() string {
	if r.again {
		return "repeats what has left since, because of --again"
	}
	return "adds nothing twice"
}

func (r *importResult) count(batch *transfer.Batch, outcomes []api.Outcome) {
	for i, outcome := range outcomes {
		switch line := batch.Lines[i]; outcome {
		case api.Imported:
			r.Imported++
		case api.StillPending:
			r.Pending++
			r.pending.add(line)
		case api.HasEnded:
			r.Ended++
			r.ended.add(line)
		case api.TooLarge:
			batch.Bad = append(batch.Bad, transfer.Bad{Line: line, Error: transfer.ErrTooLarge.Error()})
		default:
			r.StoppedAt = cmp.Or(r.StoppedAt, line)
		}
	}
	slices.SortFunc(batch.Bad, func(a, b transfer.Bad) int { return a.Line - b.Line })
	r.Bad = append(r.Bad, batch.Bad...)
}

func (r importResult) print(t *table) {
	for _, bad := range r.Bad {
		t.linef("line %d: %s", bad.Line, bad.Error)
	}
	if r.DryRun {
		t.linef("would import %s; nothing was changed", plural(r.Imported, "message"))
	} else {
		t.linef("imported %s", plural(r.Imported, "message"))
	}
	if r.Pending > 0 {
		t.linef("left out %d whose ID is pending here already: %s", r.Pending, r.pending)
	}
	if r.Ended > 0 {
		t.linef("left out %d whose ID has been delivered, cancelled or otherwise ended here: %s", r.Ended, r.ended)
	}
	if len(r.Bad) > 0 {
		t.linef("left out %s", plural(len(r.Bad), "bad line"))
	}
	if r.StoppedAt > 0 {
		t.linef("stopped at line %d; once the cause is gone, the same command does the rest and %s", r.StoppedAt, r.ofARepeat())
	}
}

func (r *importResult) failure() (err error) {
	if len(r.Bad) > 0 {
		err = fmt.Errorf("%s cannot be imported, the first being line %d; mend that and run it again, which %s", plural(len(r.Bad), "line"), r.Bad[0].Line, r.ofARepeat())
	}
	for _, flaw := range r.Flaws {
		err = errors.Join(err, errors.New("the input is not whole: "+flaw))
	}
	return err
}

// lineRanges has the first few runs of lines.
type lineRanges struct {
	ranges [][2]int
	more   bool
}

func (l *lineRanges) add(line int) {
	switch last := len(l.ranges) - 1; {
	case last >= 0 && l.ranges[last][1] == line-1:
		l.ranges[last][1] = line
	case len(l.ranges) < shownMatches:
		l.ranges = append(l.ranges, [2]int{line, line})
	default:
		l.more = true
	}
}

func (l lineRanges) String() string {
	var parts []string
	for _, r := range l.ranges {
		part := strconv.Itoa(r[0])
		if r[1] > r[0] {
			part += "-" + strconv.Itoa(r[1])
		} else if len(l.ranges) == 1 {
			return "line " + part
		}
		parts = append(parts, part)
	}
	if l.more {
		parts = append(parts, "and more")
	}
	return "lines " + strings.Join(parts, ", ")
}
