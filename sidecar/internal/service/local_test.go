package service

import (
	"context"
	"fmt"
	"testing"

	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/sidecar/internal/peer"
)

// oneBodyPartition is a Partition whose Fetch always returns the same body.
type oneBodyPartition struct {
	Partition
	body codec.Body
}

func (p oneBodyPartition) Fetch(context.Context, string, string) (model.Message, *codec.Body, error) {
	return model.Message{}, &p.body, nil
}

func TestContentIsClippedBetweenHeadersAndCharacters(t *testing.T) {
	partition := oneBodyPartition{body: codec.Body{Header: "A:1\nB:22\n", Data: []byte("aéé")}}
	for maxBytes, want := range map[int]string{
		14: `"A:1\nB:22\n" "aéé" false`,
		13: `"A:1\nB:22\n" "aé" true`,
		9:  `"A:1\nB:22\n" "" true`,
		6:  `"A:1\n" "a" true`,
	} {
		content, err := fetchContent(t.Context(), partition, &peer.ContentQuery{BodyBytes: 100}, maxBytes)
		if err != nil {
			t.Fatal(err)
		}
		got := fmt.Sprintf("%q %q %t", content.Header, content.Body, content.Clipped)
		if got != want || content.Size != 5 {
			t.Errorf("with room for %d bytes: got %s of %d bytes, want %s", maxBytes, got, content.Size, want)
		}
	}
}
