package service

import (
	"context"
	"fmt"
	"testing"

	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/tracker"
)

// holding is a partition with one body.
type holding struct {
	Partition
	body codec.Body
}

func (h holding) Fetch(context.Context, string, string) (tracker.Message, *codec.Body, error) {
	return tracker.Message{}, &h.body, nil
}

func TestContentIsClippedBetweenHeadersAndCharacters(t *testing.T) {
	partition := holding{body: codec.Body{Header: "A:1\nB:22\n", Data: []byte("aéé")}}
	for room, want := range map[int]string{
		14: `"A:1\nB:22\n" "aéé" false`, 13: `"A:1\nB:22\n" "aé" true`, 9: `"A:1\nB:22\n" "" true`, 6: `"A:1\n" "a" true`,
	} {
		c, err := (&contentQuery{BodyBytes: 100}).fetch(t.Context(), partition, room)
		if got := fmt.Sprintf("%q %q %t", c.Header, c.Body, c.Clipped); got != want || c.Size != 5 || err != nil {
			t.Errorf("with room for %d: got %s of %d and %v, want %s", room, got, c.Size, err, want)
		}
	}
}
