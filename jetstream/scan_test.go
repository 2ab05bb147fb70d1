package jetstream

import (
	"errors"
	"fmt"
	"testing"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
)

func TestTheFilterCoversWhatATransformMakesOfASubject(t *testing.T) {
	for _, c := range []struct{ source, destination, want string }{
		{"", "x.>", "x.a.b.c"},
		{"a.>", "x.{{ partition(3) }}.>", "x.*.b.c"},
		{"a.*.*", "$2.7.{{Wildcard(1)}}", "c.7.b"},
		{"a.*.c", "x.{{split(1,-)}}.y", "x.>"},
		{"a.*", "x.$1", "a.b.c"},
		{"a.b.c.>", "x.>", "a.b.c"},
		{"z.>", "x.>", "a.b.c"},
	} {
		got := storedAs("a.b.c", &natsjs.SubjectTransformConfig{Source: c.source, Destination: c.destination})
		if got != c.want {
			t.Errorf("%q to %q: got %q, want %q", c.source, c.destination, got, c.want)
		}
	}
}

func TestAScanReadsOnlyBetweenItsTimesFromBothEndsAndUpToItsLimit(t *testing.T) {
	js := startServer(t)
	_, err := js.CreateStream(t.Context(), natsjs.StreamConfig{Name: "S", Subjects: []string{"s.*"}})
	must(t, err)
	// Each message has its sequence as its ID. The odd sequences are on s.1, which is the subject
	// to scan.
	for seq := 1; seq <= 1200; seq++ {
		_, err := js.Publish(t.Context(), fmt.Sprint("s.", seq%2), nil, natsjs.WithMsgID(fmt.Sprint(seq)))
		must(t, err)
	}
	get := func(query follow.Query) (follow.StoredMessage, error) { return follow.Get(t.Context(), js, "S", query) }
	timeOf := func(seq uint64) time.Time {
		msg, err := get(follow.Query{Seq: seq})
		must(t, err)
		return msg.Time
	}

	const allowedReads = 150
	for _, c := range []struct {
		id       string
		from, to uint64
		found    bool
		err      error
	}{
		{"107", 101, 1100, true, nil},
		{"1093", 101, 1100, true, nil},
		{"451", 401, 600, true, nil},
		{"absent", 401, 600, false, nil},
		{"absent", 1, 1200, false, errScanTooLong},
	} {
		s := newScanner("s.1", []string{c.id}, get)
		s.messagesRead = maxScanMessages - allowedReads
		err := s.scan(1, timeOf(c.from), timeOf(c.to))
		if !errors.Is(err, c.err) || s.found[c.id] != c.found {
			t.Errorf("%+v: got %v and %v", c, s.found, err)
		}
	}

	var all []string
	for seq := 301; seq < 900; seq += 2 {
		all = append(all, fmt.Sprint(seq))
	}
	s := newScanner("s.1", all, get)
	must(t, s.scan(1, timeOf(301), timeOf(900)))
	if len(s.found) != len(all) {
		t.Errorf("the scan missed %v", s.missing)
	}
}
