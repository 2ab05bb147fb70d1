package assignment

import "time"

// This file has the rule by which a sidecar takes another for dead before its lease has run out.
//
// A server drops the subscriptions of a dead process at once. But they are also missing while a route is
// cut, and while the process reconnects after its server has stopped. Only the member's own server can
// tell those cases apart, so it has the last word.

// MissingFor is how long a member must be missing before its server is asked. A process that has only
// lost its connection is usually back sooner.
const MissingFor = 50 * time.Millisecond

// Connection identifies a sidecar's connection to NATS.
type Connection struct {
	// Server is the server's ID, which is new at each of its starts. Client is that server's number for
	// the connection.
	Server string `json:"server"`
	Client uint64 `json:"client"`
	// Embedded is set if the server runs in the sidecar's process, and is joined to no other server.
	Embedded bool `json:"embedded,omitempty"`
}

// Finding is what the servers have said about a member's subscription.
type Finding int

const (
	// Unknown means that some server did not report, or could not be reached.
	Unknown Finding = iota
	// Found means that a server has the subscription. The process may still be frozen.
	Found
	// Missing means that every server that could have the subscription has reported, and none has it.
	Missing
)

// Look is one attempt to find a member's subscription.
type Look struct {
	At      time.Time
	Finding Finding
	// Server is the ID of the server that was asked.
	Server string
	// Dialed is set if the look was to use a new connection. A server that is stopping accepts none.
	Dialed bool
}

// Step is what a [Search] needs next.
type Step int

const (
	// LookAgain asks for another look, after a pause.
	LookAgain Step = iota
	// AskItsServer asks for a look through a new connection to the server in the member's heartbeat.
	AskItsServer
	// EndLease says that the member is dead, unless it has stored a later heartbeat.
	EndLease
)

// Search is what one sidecar knows from its looks for another. The zero value knows nothing.
type Search struct {
	// missingSince is the first of the looks in a row that missed the member, and heartbeat is the
	// revision of the member's last heartbeat at that time.
	missingSince time.Time
	heartbeat    uint64
	// asked is the connection about which the member's server has been asked. It is not asked again until
	// the member has been found, so a member that cannot be seen from here loses its lease only once.
	asked Connection
}

// After returns the search after one more look, and its next step. last is the member's last heartbeat.
func (s Search) After(look Look, last Heartbeat) (Search, Step) {
	connection := last.Connection
	stillMissing := look.Finding == Missing && !s.missingSince.IsZero() && last.Revision == s.heartbeat
	concluded := Search{asked: connection}
	switch {
	case look.Dialed && stillMissing && look.Server == connection.Server:
		return concluded, EndLease
	case look.Dialed:
		return Search{asked: s.asked}, LookAgain
	case look.Finding == Found:
		return Search{}, LookAgain
	case look.Finding == Unknown || connection.Server == "" || connection == s.asked:
		return Search{asked: s.asked}, LookAgain
	case connection.Embedded && look.Server != connection.Server:
		// The bucket is now on another server than the one in the member's process.
		return concluded, EndLease
	case !stillMissing:
		return Search{missingSince: look.At, heartbeat: last.Revision, asked: s.asked}, LookAgain
	case look.At.Sub(s.missingSince) < MissingFor:
		return s, LookAgain
	}
	s.asked = connection
	return s, AskItsServer
}
