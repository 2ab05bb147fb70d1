package source

import (
	"slices"

	"github.com/nats-delayer/delayer/internal/wire/names"
)

// Warnings returns what is allowed in a list of sources, but is probably a mistake.
func Warnings(sources []Source) []string {
	var warnings []string
	for _, cancel := range sources {
		if !cancel.Cancel {
			continue
		}
		if cancel.Hold == 0 {
			warnings = append(warnings, cancel.String()+" has no hold, so a cancel that reaches the log before its "+
				"message does nothing; add one, such as hold=1h")
		}
		schedules := slices.DeleteFunc(slices.Clone(sources), func(s Source) bool { return s.Cancel })
		reaches := func(s Source) bool { return names.Overlap(s.Targets(), cancel.Targets()) }
		if len(schedules) > 0 && !slices.ContainsFunc(schedules, reaches) {
			warnings = append(warnings, cancel.String()+" cancels on a target that no other source delivers to; "+
				"check its spelling, unless publishers schedule there")
		}
		for _, s := range schedules {
			if reaches(s) && s.IDHeader == "" && s.IDField == "" {
				warnings = append(warnings, s.String()+" has neither id-header nor id-field, so "+cancel.String()+
					" can cancel only its messages that have Delayer-Id")
			}
		}
	}
	return warnings
}

// Unreplaced returns the sources of one list that take nothing which a source of the next list takes.
func Unreplaced(previous, next []Source) []Source {
	return slices.DeleteFunc(slices.Clone(previous), func(old Source) bool {
		return slices.ContainsFunc(next, func(s Source) bool { return s.Stream == old.Stream && names.Overlap(s.Filter, old.Filter) })
	})
}
