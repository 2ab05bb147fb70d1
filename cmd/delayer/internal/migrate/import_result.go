package migrate

import (
	"slices"
	"strconv"
	"strings"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/transfer"
)

// What an import did with the processors in its input.
const (
	ProcessorsAdded    = "added"
	ProcessorsReplaced = "replaced"
	ProcessorsSame     = "same"
	ProcessorsLeftOut  = "left_out"
)

// leftOut is the outcome of a control that the flags of the import did not ask for.
const leftOut api.Outcome = '-'

// ImportResult says what happened to the lines of an import.
type ImportResult struct {
	Imported int `json:"imported"`
	// Pending and Ended count the lines that were left out because the deployment knows their IDs.
	Pending int            `json:"already_pending"`
	Ended   int            `json:"already_ended"`
	Bad     []transfer.Bad `json:"bad"`
	// Flaws describes the exports in the input that are incomplete.
	Flaws []string `json:"not_whole,omitempty"`
	// StoppedAt is the first line whose outcome is not known, or zero if the import finished.
	StoppedAt int  `json:"stopped_at,omitempty"`
	DryRun    bool `json:"dry_run,omitempty"`

	// Controls counts the controls that the import put in force. The next two count those that it left out
	// because they were in force already, or had ended.
	Controls        transfer.ControlCounts `json:"controls"`
	ControlsInForce transfer.ControlCounts `json:"controls_in_force"`
	ControlsEnded   transfer.ControlCounts `json:"controls_ended"`
	// Processors is empty if the input has no processors, and otherwise one of the constants above.
	Processors string `json:"processors,omitempty"`
	// Paused and PausesLeftOut have the patterns of the input's pauses.
	Paused        []string `json:"paused,omitempty"`
	PausesLeftOut []string `json:"pauses_left_out,omitempty"`

	PendingLines LineRanges `json:"-"`
	EndedLines   LineRanges `json:"-"`
}

// add counts the outcomes of a batch's messages or controls, and the batch's bad lines.
func (r *ImportResult) add(batch *transfer.Batch, outcomes []api.Outcome) {
	bad := batch.Bad
	for i, outcome := range outcomes {
		line := batch.Lines[i]
		if len(batch.Controls) > 0 {
			r.addControl(line, &batch.Controls[i], outcome)
			continue
		}
		switch outcome {
		case api.Imported:
			r.Imported++
		case api.StillPending:
			r.Pending++
			r.PendingLines.add(line)
		case api.HasEnded:
			r.Ended++
			r.EndedLines.add(line)
		case api.TooLarge:
			bad = append(bad, transfer.Bad{Line: line, Error: transfer.ErrTooLarge.Error()})
		default:
			r.stopAt(line)
		}
	}
	slices.SortFunc(bad, func(a, b transfer.Bad) int { return a.Line - b.Line })
	r.Bad = append(r.Bad, bad...)
}

func (r *ImportResult) addControl(line int, control *api.Control, outcome api.Outcome) {
	switch outcome {
	case api.Imported:
		r.Controls.Add(control)
	case api.StillPending:
		r.ControlsInForce.Add(control)
	case api.HasEnded:
		r.ControlsEnded.Add(control)
	case leftOut:
	default:
		r.stopAt(line)
	}
}

// stopAt sets StoppedAt, unless an earlier line's outcome is already unknown.
func (r *ImportResult) stopAt(line int) {
	if r.StoppedAt == 0 {
		r.StoppedAt = line
	}
}

// maxRanges is how many ranges a LineRanges keeps.
const maxRanges = 10

// LineRanges summarizes line numbers, which are added in ascending order.
type LineRanges struct {
	ranges []lineRange
	// hasMore is set once a line has been dropped for lack of room.
	hasMore bool
}

type lineRange struct{ first, last int }

func (l *LineRanges) add(line int) {
	count := len(l.ranges)
	switch {
	case count > 0 && l.ranges[count-1].last == line-1:
		l.ranges[count-1].last = line
	case count < maxRanges:
		l.ranges = append(l.ranges, lineRange{first: line, last: line})
	default:
		l.hasMore = true
	}
}

// String returns a text such as "line 3" or "lines 3, 5-6, and more".
func (l LineRanges) String() string {
	if len(l.ranges) == 1 && l.ranges[0].first == l.ranges[0].last {
		return "line " + strconv.Itoa(l.ranges[0].first)
	}
	var parts []string
	for _, r := range l.ranges {
		part := strconv.Itoa(r.first)
		if r.last > r.first {
			part += "-" + strconv.Itoa(r.last)
		}
		parts = append(parts, part)
	}
	if l.hasMore {
		parts = append(parts, "and more")
	}
	return "lines " + strings.Join(parts, ", ")
}
