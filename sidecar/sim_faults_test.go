package sidecar

import (
	"time"

	"github.com/nats-delayer/delayer/internal/wait"
)

// conditions are chosen anew for each seed, so that different seeds stress different things.
type conditions struct {
	replicas  int
	trimAfter time.Duration
	retryFor  time.Duration
	// serverSkew and hostSkew are how far the clocks of the servers and of the sidecars may be off.
	serverSkew time.Duration
	hostSkew   time.Duration
	latency    time.Duration
	lossOneIn  int
	// limitDivisor makes the dispatchers' rooms and their budget of retries small.
	limitDivisor int
	// sourced is set if the deployment has sources.
	sourced bool
	// targetFaults has the latest fault of each target subject.
	targetFaults map[string]targetFault
}

// targetBehaviour is what a target does with a message.
type targetBehaviour int

const (
	accepting targetBehaviour = iota
	// refusing is a stream that is full, or a subject with no subscriber.
	refusing
	// dropping is a stream that neither stores nor answers.
	dropping
	// storingSilently is a stream that stores the message, but whose acknowledgement is lost.
	storingSilently
)

func (b targetBehaviour) String() string {
	return [...]string{"accepting", "refusing", "dropping", "storing silently"}[b]
}

type targetFault struct {
	behaviour targetBehaviour
	until     time.Duration
}

func (c *conditions) behaviourOf(subject string, now time.Duration) targetBehaviour {
	for _, target := range []string{subject, firstToken(subject)} {
		if fault := c.targetFaults[target]; now < fault.until {
			return fault.behaviour
		}
	}
	return accepting
}

func (w *world) chooseConditions() {
	c := conditions{
		replicas:     pick(w, 1, 3),
		trimAfter:    pick(w, time.Second, 3*time.Second, 5*time.Minute),
		retryFor:     pick(w, 2*time.Second, time.Hour, time.Hour),
		serverSkew:   pick(w, 0, 0, 30*time.Millisecond),
		hostSkew:     pick(w, 0, 100*time.Millisecond, 3*time.Second),
		latency:      pick(w, 200*time.Microsecond, 2*time.Millisecond, 8*time.Millisecond),
		lossOneIn:    pick(w, 0, 1000, 100),
		limitDivisor: pick(w, 1, 16, 128),
		sourced:      w.oneIn(2),
		targetFaults: map[string]targetFault{},
	}
	w.conditions = c
	w.note("%d replicas, trim after %v, retry for %v, skews %v and %v, latency %v, one in %d lost",
		c.replicas, c.trimAfter, c.retryFor, c.serverSkew, c.hostSkew, c.latency, c.lossOneIn)
}

// faultsActive reports whether the network misbehaves now. It behaves while the first sidecars start.
func (w *world) faultsActive() bool { return startsEnd < w.now() && w.now() <= faultsEnd }

// latency returns a random delay for one message or one step of a goroutine.
func (w *world) latency() time.Duration {
	switch {
	case !w.faultsActive():
		return w.upTo(200 * time.Microsecond)
	case w.oneIn(200):
		return w.upTo(300 * time.Millisecond)
	}
	return w.upTo(w.conditions.latency)
}

// loses decides whether one of the host's messages is lost.
func (h *host) loses(what string) bool {
	if !h.faultsActive() || !h.oneIn(h.conditions.lossOneIn) {
		return false
	}
	h.note("host %d: %s is lost", h.number, what)
	h.counts["losses"]++
	return true
}

// injectFault causes one fault, most often in a partition's owner.
func (w *world) injectFault() {
	if len(w.hosts) == 0 {
		return
	}
	h := pick(w, w.hosts...)
	number := w.random.IntN(simPartitions)
	owner := w.owners[number].Load()
	until := w.now() + w.upTo(pick(w, 200*time.Millisecond, 2*time.Second, 6*time.Second))
	if owner != nil && !owner.host.crashed && w.oneIn(2) {
		h = owner.host
	}

	kind := pick(w, "crashes", "freezes", "stalls", "stalls", "handovers", "rivals",
		"target faults", "target faults", "clock steps", "changes of settings")
	w.counts[kind]++
	switch kind {
	case "crashes":
		w.note("host %d crashes", h.number)
		h.crash()
		w.after(w.upTo(time.Second), w.startHost)
	case "freezes":
		w.note("host %d freezes until %v", h.number, until)
		h.frozenSince = w.now()
		// What has been put off until an earlier freeze ends cannot be brought forward.
		h.frozenUntil = max(h.frozenUntil, until)
	case "stalls":
		stalled := traffic(w.random.IntN(int(trafficKinds)))
		w.note("host %d: the traffic %v stalls until %v", h.number, stalled, until)
		h.links[stalled].stalledUntil = until
	case "handovers":
		if owner != nil && !wait.Closed(owner.revoked) {
			w.note("host %d is to hand partition %d over", owner.host.number, number)
			close(owner.revoked)
		}
	case "rivals":
		w.grant(number) // The current owner is not told.
	case "target faults":
		subject := pick(w, append(simSubjects[:], w.names.Dead(simSubjects[0]))...)
		behaviour := pick(w, refusing, refusing, dropping, storingSilently)
		w.note("%s is %v until %v", subject, behaviour, until)
		w.conditions.targetFaults[subject] = targetFault{behaviour: behaviour, until: until}
	case "clock steps":
		w.stepClocks(h)
	case "changes of settings":
		w.changeSettings(h)
	}
}

// stepClocks moves the clock of each stream's leader, and one host's estimate of the broker's time.
func (w *world) stepClocks(h *host) {
	w.note("the clocks step")
	for _, s := range w.broker.streams {
		s.skew = w.plusOrMinus(w.conditions.serverSkew)
	}
	if h.session != nil {
		clock := h.session.instance.clock
		clock.Observe(time.Now(), clock.Now()+int64(w.plusOrMinus(w.conditions.hostSkew)))
	}
}

// In the trial of P7, the targets of brokenSubjects fail, and those of timedSubjects must stay on time.
var (
	brokenSubjects = []string{"a", "b"}
	timedSubjects  = []string{"c", "d", coreSubject}
)

func (w *world) breakTwoTargets() {
	faults := w.conditions.targetFaults
	faults[brokenSubjects[0]] = targetFault{behaviour: refusing, until: trialEnds}
	faults[brokenSubjects[1]] = targetFault{behaviour: pick(w, dropping, storingSilently), until: trialEnds}
	for _, token := range brokenSubjects {
		w.users.crowd(token, time.Now())
	}
}

// longOutage stops every sidecar for longer than the duplicate window, while some of the trial's messages
// may or may not have been stored.
func (w *world) longOutage() {
	const length = duplicateWindow + time.Minute
	w.note("no sidecar runs for %v", length)
	w.counts["long outages"]++
	for _, h := range w.hosts {
		h.crash()
		h.trafficLost = true
	}
	time.Sleep(length)
	w.start = w.start.Add(length) // The outage does not count toward the run's phases.
	w.after(0, w.startHost)
}
