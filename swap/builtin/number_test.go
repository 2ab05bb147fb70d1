package builtin

import (
	"fmt"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/swap"
)

func TestANumberHasOneTextInHeadersRoutesAndKeys(t *testing.T) {
	process := processFunc(t, "headers: {compute: {N: body.n}}\n"+
		"  - {name: r, route: {compute: '\"orders.\" + string(body.n)'}}\n"+
		"  - {name: k, partition: {count: 65536, key: body.n}}")
	for spelling, text := range map[string]string{
		"12345678901234567891":     "12345678901234567891",
		"1.2345678901234567892e19": "12345678901234567892",
		"9007199254740993.0":       "9007199254740993",
		"1e3":                      "1000",
	} {
		msg := &swap.Message{Header: nats.Header{}, Body: []byte(`{"n":` + spelling + `}`)}
		process(msg)
		subject := fmt.Sprintf("orders.%s.%d", text, names.PartitionOf(text, 65536))
		if msg.Header.Get("N") != text || msg.Subject != subject {
			t.Errorf("%s: got the header %s on %s, want %s on %s", spelling, msg.Header.Get("N"), msg.Subject, text, subject)
		}
	}
}
