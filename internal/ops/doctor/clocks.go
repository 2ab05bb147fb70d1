package doctor

import (
	"cmp"
	"slices"
	"time"
)

// maxSkew is the largest difference between two clocks that is not a fault.
const maxSkew = time.Second

// clockReading says how far a server's clock is ahead of this host's. The server took its timestamp
// at an unknown moment during the request, so the offset is only known to lie between two bounds.
type clockReading struct {
	server    string
	minOffset time.Duration
	maxOffset time.Duration
}

// addClockReading is called as soon as an answer arrives. sent is when the request left, and stamp
// is the server's time in the answer.
func (e *exam) addClockReading(server string, sent, stamp time.Time) {
	if !stamp.IsZero() {
		e.clocks = append(e.clocks, clockReading{
			server:    server,
			minOffset: time.Until(stamp),
			maxOffset: stamp.Sub(sent),
		})
	}
}

// checkClocks compares the servers' clocks with each other and with this host's. It reports only as
// much skew as a slow answer cannot explain.
func (e *exam) checkClocks() {
	if len(e.clocks) == 0 {
		e.findings.add(clocksCheck, Skipped,
			"no server gave its time; the login needs to be able to ask %s or read a stream's info", userInfoSubject)
		return
	}
	ahead := slices.MaxFunc(e.clocks, func(a, b clockReading) int { return cmp.Compare(a.minOffset, b.minOffset) })
	behind := slices.MinFunc(e.clocks, func(a, b clockReading) int { return cmp.Compare(a.maxOffset, b.maxOffset) })
	betweenServers := ahead.minOffset - behind.maxOffset

	const precision = maxSkew / 10
	const hostDiffers = "this host's clock is %s %s the server's, so a due time that is computed here is off by as much"
	var fault *Finding
	switch {
	case betweenServers > maxSkew:
		fault = e.findings.add(clocksCheck, Fault,
			"the clock of %s is %s ahead of the clock of %s, so a message can be sent that much early or late",
			ahead.server, betweenServers.Round(precision), behind.server)
	case ahead.minOffset > maxSkew:
		fault = e.findings.add(clocksCheck, Fault, hostDiffers, ahead.minOffset.Round(precision), "behind")
	case behind.maxOffset < -maxSkew:
		fault = e.findings.add(clocksCheck, Fault, hostDiffers, -behind.maxOffset.Round(precision), "ahead of")
	default:
		e.findings.add(clocksCheck, OK, "this host and the servers that answered agree within %s", maxSkew)
		return
	}
	fault.fix("have NTP set the clock of each host").command("timedatectl set-ntp true")
}
