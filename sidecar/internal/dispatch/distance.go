package dispatch

import "time"

// A subject has one batch at a time between its selection and its release, and that takes two round trips. Many
// subjects fill the window together, but far from the server one subject's rounds would leave it almost empty.
// So a round may be larger there. A round holds its credits even if a processor or the pace then lets few of its
// messages go, so it may be only twice as large as one that has just been released.

const (
	// roundTripPerRound is the distance for which a round of RoundMessages is large enough.
	roundTripPerRound = 2 * time.Millisecond
	// These say for how long the shortest barrier and the largest release count.
	roundTripMemory = time.Minute
	releaseMemory   = 2 * time.Second
)

// roundSizer chooses the size of a dispatcher's rounds. Its zero value chooses RoundMessages.
type roundSizer struct {
	// roundTrip is the shortest recent wait for a barrier. A longer wait shows load, and not distance.
	roundTrip   time.Duration
	roundTripAt time.Time
	// released is the most credits that a recent record has released for streams.
	released   int
	releasedAt time.Time
}

func (s *roundSizer) onBarrier(started, now time.Time) {
	if took := now.Sub(started); took < s.roundTrip || now.Sub(s.roundTripAt) > roundTripMemory {
		s.roundTrip = took
		s.roundTripAt = now
	}
}

func (s *roundSizer) onReleased(credits int, now time.Time) {
	if credits >= s.released || now.Sub(s.releasedAt) > releaseMemory {
		s.released = credits
		s.releasedAt = now
	}
}

// isFar reports whether the server is so far away that rounds may be larger than RoundMessages.
func (s *roundSizer) isFar() bool { return s.roundTrip >= 2*roundTripPerRound }

// limit returns how many messages the next round may select, if the window has room for them.
func (s *roundSizer) limit(now time.Time) int {
	if now.Sub(s.releasedAt) > releaseMemory {
		return RoundMessages
	}
	forDistance := RoundMessages * int(s.roundTrip/roundTripPerRound)
	return max(min(forDistance, 2*s.released, windowCredits), RoundMessages)
}
