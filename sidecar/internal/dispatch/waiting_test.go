package dispatch

import (
	"strings"
	"testing"

	"github.com/nats-delayer/delayer/internal/wire/model"
)

// The tracker knows a line only by its reason.
func TestLinesWithLongNamesAreNotTakenForOne(t *testing.T) {
	long := strings.Repeat("x", 250)
	rooms := newRooms(nil, &Shared{})
	reasons := map[string]bool{}
	for _, r := range []*room{rooms.preparing, rooms.sending} {
		for _, name := range []string{long + "a", long + "b"} {
			reasons[r.open(roomKey{cause: cause{name: name}}).reason] = true
			reasons[r.open(roomKey{group: name}).reason] = true
		}
	}
	if len(reasons) != 8 {
		t.Fatalf("8 lines have %d reasons", len(reasons))
	}
}

// Otherwise a whole line would be brought into memory while no barrier passes or no record is written.
func TestABatchThatSendsNothingKeepsItsRoomUntilItsRecord(t *testing.T) {
	shared := &Shared{}
	d := &Dispatcher{shared: shared, rooms: newRooms(nil, shared)}
	b := &batch{subject: "a", messages: make([]model.Message, 1), plans: []plan{{verdict: model.Filter}}}
	d.seatForPreparing(b, roomKey{})
	d.admit(b, newReservation())
	if d.rooms.preparing.total.bytes+d.rooms.sending.total.bytes == 0 {
		t.Fatal("no room counts the batch")
	}
}
