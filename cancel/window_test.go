package cancel

import (
	"testing"
	"time"
)

func TestTheWindowOfCancelRecordsFitsTheServer(t *testing.T) {
	var w recordWindow
	// largest returns the largest window, once it has settled on a server with these costs.
	largest := func(roundTrip, perRecord time.Duration) (size int) {
		for i := range 400 {
			w.observe(w.size()/2, roundTrip+time.Duration(w.size())*perRecord)
			if i >= 200 {
				size = max(size, w.size())
			}
		}
		return size
	}
	if size := largest(time.Millisecond, 10*time.Microsecond); size != maxRecordsInFlight {
		t.Errorf("a fast server gets %d records at once", size)
	}
	if size := largest(time.Millisecond, time.Millisecond); size > 40 {
		t.Errorf("a barrier waits behind %d records on a server that syncs each one", size)
	}
	if size := largest(100*time.Millisecond, 10*time.Microsecond); size != maxRecordsInFlight {
		t.Errorf("a distant server gets %d records at once", size)
	}
}
