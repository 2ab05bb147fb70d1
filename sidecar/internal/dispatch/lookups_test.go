package dispatch

import (
	"testing"

	"github.com/nats-delayer/delayer/internal/wire/model"
)

func suspectOf(subject string, messages int, light bool) *suspect {
	return &suspect{batch: &batch{subject: subject, messages: make([]model.Message, messages), light: light}}
}

func TestABurstLeavesRoomForTheLookupsOfLightTraffic(t *testing.T) {
	var room lookupRoom
	var waiting []*suspect
	for range 10 {
		if s := suspectOf("burst", RoundMessages, false); room.admit(s, false) {
			waiting = append(waiting, s)
		}
	}
	if want := ordinaryLookupCredits / RoundMessages; len(waiting) != want {
		t.Errorf("%d batches of the burst wait for lookups, want %d", len(waiting), want)
	}
	light := suspectOf("light", 1, true)
	if !room.admit(light, true) || !light.urgent {
		t.Fatal("light traffic does not go first")
	}

	for _, s := range append(waiting, light) {
		room.end(s)
	}
	if room.ordinary != 0 || room.urgent != 0 {
		t.Errorf("with nothing waiting, the room is %+v", room)
	}
}

func TestABacklogDoesNotOvertakeTheLineForLookups(t *testing.T) {
	var room lookupRoom
	room.giveTurn("a")
	if !room.admit(suspectOf("a", 1, false), true) {
		t.Error("a subject whose turn has come is refused")
	}
	if room.admit(suspectOf("a", 1, false), true) {
		t.Error("its next batch goes ahead of the line")
	}
}
