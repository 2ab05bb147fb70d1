package dispatch

import (
	"testing"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/model"
)

func TestOnlyAnOutageMakesMessagesOverdue(t *testing.T) {
	const minute = int64(time.Minute)
	handover := Takeover{PreviousClaim: 2 * minute, PreviousRecord: 9*minute - int64(time.Millisecond), Claim: 9 * minute}
	restart := Takeover{PreviousClaim: 2 * minute, PreviousRecord: 6 * minute, Claim: 9 * minute}
	for name, c := range map[string]struct {
		takeover Takeover
		due      int64
		overdue  bool
	}{
		"due in the outage":                   {restart, 7 * minute, true},
		"in a backlog when the outage began":  {restart, 5 * minute, true},
		"due after the outage":                {restart, 9 * minute, false},
		"in a backlog at a handover":          {handover, 5 * minute, false},
		"overdue for the previous owner too":  {handover, minute, true},
		"due before the first claim of a log": {Takeover{Claim: 9 * minute}, minute, true},
	} {
		o := outage{end: c.takeover.outageEnd()}
		if got := o.isOverdue(&model.Message{Due: c.due}); got != c.overdue {
			t.Errorf("%s: overdue is %v", name, got)
		}
	}
}
