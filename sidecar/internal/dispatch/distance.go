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
	// crowdedRound is the size of a round in a burst on many subjects. It takes as many credits as an ordinary round.
	crowdedRound = RoundMessages / (1 + batchCredits)
)

// roundSizer chooses the size of a dispatcher's rounds. Its zero value chooses RoundMessages.
type roundSizer struct {
	// roundTrip is the shortest recent wait for a barrier. A longer wait shows load, and not distance.
	roundTrip   time.Duration
	roundTripAt time.Time
	// released is the most credits that a recent record has released for streams.
	released   int
	releasedAt time.Time
	// subjects is how many batches the last ordinary round had.
	subjects int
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

// isCrowded reports whether so many subjects are due that rounds should be smaller. Near the server, a full window of
// them only makes light traffic wait for the CPU. Far from it, the round trips cost more than the batches.
func (s *roundSizer) isCrowded() bool { return s.subjects >= crowdedRound*3/4 && !s.isFar() }

// limit returns how many messages the next round may select, if the window has room for them.
func (s *roundSizer) limit(now time.Time) int {
	if now.Sub(s.releasedAt) > releaseMemory {
		return RoundMessages
	}
	forDistance := RoundMessages * int(s.roundTrip/roundTripPerRound)
	return max(min(forDistance, 2*s.released, windowCredits), RoundMessages)
}
