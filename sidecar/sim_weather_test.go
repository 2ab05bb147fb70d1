package sidecar

import (
	"time"

	"github.com/nats-delayer/delayer/internal/wait"
)

// A run is a storm of faults, and a lull in which all recovers. Then comes a trial of P7, in which
// only some targets are in trouble. Then all is well, until nothing is pending.
const (
	stormEnds   = 8 * time.Second
	trialStarts = 24 * time.Second
	trialEnds   = 27 * time.Second
	giveUpAt    = 100 * time.Second
)

// weather is what differs from one seed to the next, so that each has a character of its own.
type weather struct {
	replicas            int
	trimAfter, retryFor time.Duration
	// How far the clocks of the servers, and of the sidecars, may be off.
	serverSkew, hostSkew time.Duration
	latency              time.Duration
	lossOneIn            int
	moods                map[string]spell
}

// mood is how a target takes a message.
type mood int

const (
	willing  mood = iota
	refusing      // it is full, or has no subscriber
	deaf          // it neither stores nor answers
	mute          // it stores, and does not answer
)

func (m mood) String() string { return [...]string{"willing", "refusing", "deaf", "mute"}[m] }

type spell struct {
	mood  mood
	until time.Duration
}

func (w *weather) moodOf(subject string, now time.Duration) mood {
	if s := w.moods[subject]; now < s.until {
		return s.mood
	}
	return willing
}

func (w *world) chooseWeather() {
	w.weather = weather{
		replicas: pick(w, 1, 3), trimAfter: pick(w, time.Second, 3*time.Second, 5*time.Minute), retryFor: pick(w, 2*time.Second, time.Hour, time.Hour),
		serverSkew: pick(w, 0, 0, 30*time.Millisecond), hostSkew: pick(w, 0, 100*time.Millisecond, 3*time.Second),
		latency: pick(w, 200*time.Microsecond, 2*time.Millisecond, 8*time.Millisecond), lossOneIn: pick(w, 0, 1000, 100), moods: map[string]spell{},
	}
	w.note("%d replicas, trim after %v, retry for %v, skews %v and %v, latency %v, one in %d lost", w.weather.replicas,
		w.weather.trimAfter, w.weather.retryFor, w.weather.serverSkew, w.weather.hostSkew, w.weather.latency, w.weather.lossOneIn)
}

func (w *world) latency() time.Duration {
	switch {
	case w.now() > stormEnds || w.users.idle():
		return w.upTo(200 * time.Microsecond)
	case w.oneIn(200):
		return w.upTo(300 * time.Millisecond)
	}
	return w.upTo(w.weather.latency)
}

func (h *host) loses(what string) bool {
	if h.now() > stormEnds || h.users.idle() || !h.oneIn(h.weather.lossOneIn) {
		return false
	}
	h.note("host %d: %s is lost", h.number, what)
	h.counts["losses"]++
	return true
}

// strike causes one fault.
func (w *world) strike() {
	if len(w.hosts) == 0 {
		return
	}
	h, index := pick(w, w.hosts...), w.random.IntN(simPartitions)
	holder, until := w.holders[index].Load(), w.now()+w.upTo(pick(w, 200*time.Millisecond, 2*time.Second, 6*time.Second))
	if holder != nil && !holder.crashed && w.oneIn(2) {
		h = holder.host
	}
	kind := pick(w, "crashes", "freezes", "stalls", "stalls", "handovers", "rivals", "moods", "moods", "clock steps")
	switch w.counts[kind]++; kind {
	case "crashes":
		w.note("host %d crashes", h.number)
		h.crash()
		w.after(w.upTo(time.Second), w.boot)
	case "freezes":
		w.note("host %d freezes until %v", h.number, until)
		h.frozenSince, h.frozenUntil = w.now(), until
	case "stalls":
		y := way(w.random.IntN(int(ways)))
		w.note("host %d: the way %v stalls until %v", h.number, y, until)
		h.roads[y].stalledUntil = until
	case "handovers":
		if holder != nil && !wait.Closed(holder.revoked) {
			w.note("host %d is to hand partition %d over", holder.number, index)
			close(holder.revoked)
		}
	case "rivals":
		w.grant(index)
	case "moods":
		subject, mood := pick(w, append(simSubjects[:], w.names.Dead(simSubjects[0]))...), pick(w, refusing, refusing, deaf, mute)
		w.note("%s is %v until %v", subject, mood, until)
		w.weather.moods[subject] = spell{mood, until}
	case "clock steps":
		w.note("the clocks step")
		for _, s := range w.broker.streams {
			s.skew = w.within(w.weather.serverSkew)
		}
		if h.session != nil {
			clock := h.session.instance.clock
			clock.Observe(time.Now(), clock.Now()+int64(w.within(w.weather.hostSkew)))
		}
	}
}

var untroubled = []string{"c", "d", coreSubject}

// troubleTargets leaves two subjects in trouble throughout the trial.
func (w *world) troubleTargets() {
	w.weather.moods["a"], w.weather.moods["b"] = spell{refusing, trialEnds}, spell{pick(w, deaf, mute), trialEnds}
}

// blackOut leaves no sidecar for longer than the duplicate window, with the trial's messages in doubt.
func (w *world) blackOut() {
	const length = duplicateWindow + time.Minute
	w.note("no sidecar runs for %v", length)
	w.counts["long outages"]++
	for _, h := range w.hosts {
		h.crash()
		h.severed = true
	}
	time.Sleep(length)
	w.start = w.start.Add(length) // the run's own time stands still
	w.after(0, w.boot)
}
