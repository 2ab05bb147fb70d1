package dispatch

import (
	"strings"
	"sync"
	"time"
)

// One subscriber may serve many subjects with a wildcard, and the sidecar cannot see that. So it takes the
// subjects with the same first token as a group, which may share a subscriber.

const (
	// A group gets no new message while this much of it waits for a first reply. That is well within the
	// default buffers of a subscription.
	maxUnrepliedMessages = 16 << 10
	maxUnrepliedBytes    = 8 << 20

	// slowReplyMemory is how long a slow reply is remembered, beyond twice the time that it took.
	slowReplyMemory = 10 * time.Minute
	// maxSlowGroups is how many groups' slow replies are remembered. Past it, all are forgotten.
	maxSlowGroups = 4096
)

func groupOf(subject string) string {
	first, _, _ := strings.Cut(subject, ".")
	return first
}

// load is an amount of messages.
type load struct{ messages, bytes int }

func (l load) plus(other load) load  { return load{l.messages + other.messages, l.bytes + other.bytes} }
func (l load) minus(other load) load { return load{l.messages - other.messages, l.bytes - other.bytes} }

// replyGroups is what an instance knows about each group: how much waits for a reply, and how slow the
// replies are. Its zero value is empty. It is safe for concurrent use.
type replyGroups struct {
	mu        sync.Mutex
	unreplied map[string]load
	slowest   map[string]slowReply
}

type slowReply struct {
	took     time.Duration
	forgetAt time.Time
}

// room returns how much more a group may be sent, and whether that is anything.
func (g *replyGroups) room(group string) (room load, hasRoom bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	room = load{maxUnrepliedMessages, maxUnrepliedBytes}.minus(g.unreplied[group])
	return room, room.messages > 0 && room.bytes > 0
}

// add counts messages as waiting for a reply. With a negative load, it counts them as waiting no longer.
func (g *replyGroups) add(group string, more load) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.unreplied == nil {
		g.unreplied = map[string]load{}
	}
	g.unreplied[group] = g.unreplied[group].plus(more)
	if g.unreplied[group] == (load{}) {
		delete(g.unreplied, group)
	}
}

// observe notes how long a late reply took.
func (g *replyGroups) observe(group string, took time.Duration, now time.Time) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if known := g.slowest[group]; took < known.took && now.Before(known.forgetAt) {
		return
	}
	if g.slowest == nil || len(g.slowest) == maxSlowGroups {
		g.slowest = map[string]slowReply{}
	}
	g.slowest[group] = slowReply{took: took, forgetAt: now.Add(2*took + slowReplyMemory)}
}

// slowestReply returns how long the group's slowest recent reply took, or zero if none was late.
func (g *replyGroups) slowestReply(group string, now time.Time) time.Duration {
	g.mu.Lock()
	defer g.mu.Unlock()
	if known := g.slowest[group]; now.Before(known.forgetAt) {
		return known.took
	}
	return 0
}
