package expression

import (
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/testutil/fuzzing"
	"github.com/nats-delayer/delayer/swap"
)

func messageWithBody(body string) *swap.Message {
	now := time.Date(2027, 3, 4, 15, 0, 0, 0, time.UTC)
	return &swap.Message{
		Subject: "orders.due",
		ID:      "a",
		Tags:    []string{"eu"},
		Due:     now,
		Now:     now,
		Header:  nats.Header{"Region": {"eu"}},
		Body:    []byte(body),
	}
}

// FuzzExpression checks that any source compiles or is refused in little memory, and that no
// evaluation panics, returns too much text, or changes the message.
func FuzzExpression(f *testing.F) {
	for _, source := range []string{
		`body.env != "test"`,
		`(body?.a.b ?? 1) > 0 && "eu" in tags`,
		`headers["Region"] matches "^e.{1,3}$"`,
		`now - due > duration("1h")`,
		`due.In(timezone("Asia/Tokyo")).Hour() < 9`,
		`join(map(body.list, string(#)), ",")`,
		`replace(upper(id), "A", subject[1:3])`,
		`all(split(subject, "."), len(#) > 0) ? 1 : 2.5`,
		`fromJSON("[1]")[0] == 1`,
		"`\x1b` matches `(\n`",
		`let a = 1; a`,
		`bdy.a`,
	} {
		f.Add(source, `{"env":"test","list":[1,2.5,"x"],"a":{"b":null}}`)
	}
	f.Fuzz(func(t *testing.T, source, body string) {
		for _, kind := range []Kind{Bool, Text} {
			var program *Program
			var err error
			fuzzing.Within(t, 16<<20, func() { program, err = Compile(source, kind) })
			if fuzzing.Refused(t, err) {
				continue
			}

			// An evaluation is allowed to fail.
			msg := messageWithBody(body)
			if kind == Bool {
				_, _ = program.Bool(msg)
			} else {
				text, _ := program.Text(msg)
				if len(text) > 8<<20+len(body) {
					t.Fatalf("the expression made %d bytes", len(text))
				}
			}
			if string(msg.Body) != body || msg.Tags[0] != "eu" || len(msg.Header) != 1 {
				t.Fatalf("the expression changed the message to %+v", msg)
			}
		}
	})
}
