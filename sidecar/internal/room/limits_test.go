package room

import (
	"testing"

	"github.com/nats-delayer/delayer/internal/natsx/streams"
)

func TestTheLogIsClosedWhileThePagesCouldNotTakeIt(t *testing.T) {
	fill := func(stream string, bytes, limit int64) streams.Fill {
		return streams.Fill{Stream: stream, Bytes: bytes, MaxBytes: limit}
	}
	emptyLog := fill("log", 0, 200)
	for name, c := range map[string]struct {
		log, bodies, index streams.Fill
		scarce, close      bool
		keepsClosed        string
	}{
		"no limits":              {log: fill("log", 5000, -1), bodies: fill("bodies", 5000, -1)},
		"ample":                  {log: emptyLog, bodies: fill("bodies", 420, 1000)},
		"scarce":                 {log: emptyLog, bodies: fill("bodies", 540, 1000), scarce: true},
		"stays as it is":         {log: emptyLog, bodies: fill("bodies", 600, 1000), scarce: true, keepsClosed: "bodies"},
		"no room for a full log": {log: emptyLog, bodies: fill("bodies", 601, 1000), scarce: true, close: true, keepsClosed: "bodies"},
		"the index is full":      {log: emptyLog, index: fill("index", 601, 1000), scarce: true, close: true, keepsClosed: "index"},
		"a log that is too large for the pages still takes some": {log: fill("log", 0, 5000), bodies: fill("bodies", 100, 1000)},
		"a log that is half full":                                {log: fill("log", 101, 200), keepsClosed: "log"},
		"a log with no limit that fits":                          {log: fill("log", 50, -1), bodies: fill("bodies", 950, 1000), scarce: true},
		"a log with no limit that does not fit":                  {log: fill("log", 901, -1), bodies: fill("bodies", 100, 1000), keepsClosed: "bodies"},
	} {
		u := &streams.Usage{Log: c.log, Bodies: c.bodies, Index: c.index}
		if isScarce(u) != c.scarce || mustClose(u) != c.close || keepsClosed(u) != c.keepsClosed {
			t.Errorf("%s: scarce is %t, must close is %t, and kept closed by %q", name, isScarce(u), mustClose(u), keepsClosed(u))
		}
	}
}
