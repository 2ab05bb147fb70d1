package doctor

import (
	"cmp"
	"slices"
	"time"
)

const (
	maxSkew  = time.Second
	syncFix  = "have NTP set the clock of each host"
	syncWith = "timedatectl set-ntp true"
)

// reading is how far a server's clock is ahead of this host's. The round trip leaves it between two bounds.
type reading struct {
	whose       string
	least, most time.Duration
}

func (e *exam) readClock(whose string, sent, stamp time.Time) {
	if !stamp.IsZero() {
		e.clocks = append(e.clocks, reading{whose, time.Until(stamp), stamp.Sub(sent)})
	}
}

// checkClocks reports only the skew that a slow answer cannot explain.
func (e *exam) checkClocks() {
	if e.clocks == nil {
		e.add(clocks, Skipped, "no server told its time, which takes %s or a stream's info", userInfo)
		return
	}
	first := slices.MaxFunc(e.clocks, func(a, b reading) int { return cmp.Compare(a.least, b.least) })
	last := slices.MinFunc(e.clocks, func(a, b reading) int { return cmp.Compare(a.most, b.most) })
	const differs = "this host's clock is %s %s the server's, and so is a due time that is worked out here"
	switch {
	case first.least-last.most > maxSkew:
		e.add(clocks, Fault, "the clock of %s is %s ahead of that of %s, so a message can leave that much early or late",
			first.whose, (first.least-last.most).Round(maxSkew/10), last.whose).fix(syncFix, syncWith)
	case first.least > maxSkew:
		e.add(clocks, Fault, differs, first.least.Round(maxSkew/10), "behind").fix(syncFix, syncWith)
	case last.most < -maxSkew:
		e.add(clocks, Fault, differs, -last.most.Round(maxSkew/10), "ahead of").fix(syncFix, syncWith)
	default:
		e.add(clocks, OK, "this host and the servers that answered agree within %s", maxSkew)
	}
}
