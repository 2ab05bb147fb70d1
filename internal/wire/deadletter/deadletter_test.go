package deadletter

import (
	"reflect"
	"slices"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

func TestALetterComesBackWholeAndCanBePublished(t *testing.T) {
	d, _ := names.New("", "")
	for _, h := range []nats.Header{
		{},
		{"Mine": {"2", "1"}, "Nats-Rollup": {"all"}},
		{"not a name": {"x"}},
		{"a": slices.Repeat([]string{""}, 15_000)},
	} {
		for _, target := range []string{"a.b", "a.*"} {
			packed := header.Pack(h)
			msg := Wrap(d, target, packed, []byte("body"), problem.Error{Code: "code", Text: "text"})
			want := Letter{Target: target, Header: h, Body: []byte("body"), Code: "code", Error: "text"}
			if got := Unwrap(d, msg.Subject, msg.Header, msg.Data); !reflect.DeepEqual(got, want) {
				t.Errorf("got %.100v, want %.100v", got, want)
			}
			for name := range msg.Header {
				if !header.IsPublishable(name) || header.IsBrokers(name) {
					t.Errorf("the letter has the header %q", name)
				}
			}
			if growth := msg.Size() - len(packed); !names.IsLiteral(msg.Subject) || growth > 2*maxHeaderGrowth {
				t.Errorf("the letter on %s grew by %d bytes", msg.Subject, growth)
			}
		}
	}
}
