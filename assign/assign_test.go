package assign

import (
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/follow"
)

func TestModulo(t *testing.T) {
	for index, want := range [][]int{{0, 3, 6}, {1, 4, 7}, {2, 5}, nil} {
		if got := Modulo(8, 3, index); !slices.Equal(got, want) {
			t.Errorf("index %d has %v, want %v", index, got, want)
		}
	}
}

func TestALeaseAgesOnlyWhileTheBucketCanBeWritten(t *testing.T) {
	m := &Members{selfID: "self", peers: map[string]peer{}, config: MembersConfig{OnChange: func() {}}}
	at := time.Hour
	beat := func(id string) { m.observe(follow.Message{Msg: &nats.Msg{Subject: memberRoot + id}, Time: int64(at)}) }
	beat("other")
	beat("self")

	at += 2 * lease // an election, during which nobody could beat
	for resumed := at; at-resumed <= lease; at += beatInterval {
		if beat("self"); m.Gone("other", 0) {
			t.Fatalf("the other member is gone %s after the bucket came back", at-resumed)
		}
	}
	if beat("self"); !m.Gone("other", 0) || len(m.Live()) != 1 {
		t.Fatal("the other member outlived its lease")
	}
}
