package jetstream

import (
	"errors"
	"fmt"
	"log/slog"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/ops/embedded"
)

func TestTheFilterCoversWhatATransformMakesOfASubject(t *testing.T) {
	for _, c := range [][3]string{
		{"", "x.>", "x.a.b.c"},
		{"a.>", "x.{{ partition(3) }}.>", "x.*.b.c"},
		{"a.*.*", "$2.7.{{Wildcard(1)}}", "c.7.b"},
		{"a.*.c", "x.{{split(1,-)}}.y", "x.>"},
		{"a.*", "x.$1", "a.b.c"},
		{"a.b.c.>", "x.>", "a.b.c"},
		{"z.>", "x.>", "a.b.c"},
	} {
		if got := storedAs("a.b.c", &natsjs.SubjectTransformConfig{Source: c[0], Destination: c[1]}); got != c[2] {
			t.Errorf("%q to %q: got %q, want %q", c[0], c[1], got, c[2])
		}
	}
}

func TestAScanReadsOnlyBetweenItsTimesFromBothEndsAndUpToItsLimit(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	server, err := embedded.Start(embedded.OnLoopback(t.TempDir()), slog.New(slog.DiscardHandler))
	must(err)
	defer server.Stop()
	conn, err := nats.Connect(server.ClientURL())
	must(err)
	defer conn.Close()
	js, err := natsjs.New(conn)
	must(err)
	_, err = js.CreateStream(t.Context(), natsjs.StreamConfig{Name: "S", Subjects: []string{"s.*"}})
	must(err)
	// The odd sequences are on the subject.
	for seq := 1; seq <= 1200; seq++ {
		_, err := js.Publish(t.Context(), fmt.Sprint("s.", seq%2), nil, natsjs.WithMsgID(fmt.Sprint(seq)))
		must(err)
	}
	get := func(which follow.Which) (follow.Gotten, error) { return follow.Get(t.Context(), js, "S", which) }
	timeOf := func(seq uint64) time.Time {
		got, err := get(follow.Which{Seq: seq})
		must(err)
		return got.Time
	}
	const allowed = 150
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
		s := newScan("s.1", []string{c.id}, get)
		s.reads = maxScanMessages - allowed
		if err := s.run(1, timeOf(c.from), timeOf(c.to)); !errors.Is(err, c.err) || s.found[c.id] != c.found {
			t.Errorf("%+v: got %v and %v", c, s.found, err)
		}
	}
	var all []string
	for seq := 301; seq < 900; seq += 2 {
		all = append(all, fmt.Sprint(seq))
	}
	s := newScan("s.1", all, get)
	if must(s.run(1, timeOf(301), timeOf(900))); len(s.found) != len(all) {
		t.Errorf("passed over %v", s.sought)
	}
}
