package assignment

import (
	"testing"
	"time"
)

func TestASearchEndsALeaseOnlyOnTheWordOfTheMembersOwnServer(t *testing.T) {
	on := func(connection Connection) Heartbeat { return Heartbeat{Connection: connection, Revision: 1} }
	last := on(Connection{Server: "its", Client: 7})
	later := Heartbeat{Connection: last.Connection, Revision: 2}
	embedded := on(Connection{Server: "its", Client: 7, Embedded: true})

	missing := Look{Finding: Missing, Server: "ours"}
	found := Look{Finding: Found, Server: "ours"}
	silence := Look{Server: "ours"}
	missingThere := Look{Finding: Missing, Server: "its", Dialed: true}
	type turn struct {
		look Look
		last Heartbeat
		want Step
	}
	first := turn{missing, last, LookAgain}
	ask := turn{missing, last, AskItsServer}
	end := turn{missingThere, last, EndLease}

	for name, turns := range map[string][]turn{
		"a dead process":            {first, ask, end},
		"a reconnect":               {first, {found, last, LookAgain}, first},
		"a server that is silent":   {first, {silence, last, LookAgain}, first},
		"a later heartbeat":         {first, {missing, later, LookAgain}, {missing, later, AskItsServer}},
		"a cut route":               {first, ask, {Look{Finding: Found, Server: "its", Dialed: true}, last, LookAgain}},
		"a server that has stopped": {first, ask, {Look{Dialed: true}, last, LookAgain}, first, first},
		"a server that is new":      {first, ask, {Look{Finding: Missing, Server: "new", Dialed: true}, last, LookAgain}},
		"a member that is hidden":   {first, ask, end, {missing, later, LookAgain}, {missing, later, LookAgain}},
		"a member that is back":     {first, ask, end, {found, last, LookAgain}, first, ask, end},
		"an older version":          {{missing, on(Connection{}), LookAgain}, {missing, on(Connection{}), LookAgain}},
		"an embedded server's end":  {{missing, embedded, EndLease}},
		"an embedded server":        {{Look{Finding: Missing, Server: "its"}, embedded, LookAgain}},
	} {
		var search Search
		for i, turn := range turns {
			turn.look.At = time.Unix(1, 0).Add(time.Duration(i) * MissingFor)
			var got Step
			search, got = search.After(turn.look, turn.last)
			if got != turn.want {
				t.Errorf("%s, look %d: got step %d, want %d", name, i+1, got, turn.want)
			}
		}
	}
}

func TestASearchWaitsBeforeItAsksTheMembersServer(t *testing.T) {
	last := Heartbeat{Connection: Connection{Server: "its"}, Revision: 1}
	start := time.Unix(1, 0)
	search, _ := Search{}.After(Look{At: start, Finding: Missing}, last)
	if _, step := search.After(Look{At: start.Add(MissingFor - 1), Finding: Missing}, last); step != LookAgain {
		t.Fatalf("got step %d before the member was missing for %v", step, MissingFor)
	}
}
