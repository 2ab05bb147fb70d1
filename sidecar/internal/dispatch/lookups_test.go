package dispatch

import (
	"testing"

	"github.com/nats-delayer/delayer/internal/wire/model"
)

// lightSuspects returns batches of one message each, which are all due at one time.
func lightSuspects(count int, due int64) []*suspect {
	suspects := make([]*suspect, count)
	for i := range suspects {
		messages := make([]model.Message, 1)
		messages[0].Due = due
		suspects[i] = &suspect{batch: &batch{messages: messages}, light: true}
	}
	return suspects
}

func TestABurstOnManySubjectsLeavesRoomForWhatComesDueLater(t *testing.T) {
	var room lookupRoom
	var waiting []*suspect
	for range 10 {
		admitted, _ := room.admit(lightSuspects(RoundMessages, 1))
		waiting = append(waiting, admitted...)
	}
	if len(waiting) != ordinaryLookupCredits {
		t.Errorf("%d batches of the burst wait for lookups, want %d", len(waiting), ordinaryLookupCredits)
	}

	later := lightSuspects(1, 2)
	admitted, _ := room.admit(append(lightSuspects(10, 1), later...))
	if len(admitted) != 1 || !later[0].urgent {
		t.Fatalf("%d batches were admitted, and the later one is urgent: %v", len(admitted), later[0].urgent)
	}

	for _, s := range append(waiting, admitted...) {
		room.end(s)
	}
	if room.ordinary != 0 || room.urgent != 0 {
		t.Errorf("with nothing waiting, the room is %+v", room)
	}
}
