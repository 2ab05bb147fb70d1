package expression

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/config/regexpcost"
	"github.com/nats-delayer/delayer/swap"
)

var sample = &swap.Message{
	Subject: "orders.eu.timeout", ID: "order-42", Tags: []string{"red"},
	Due: time.Date(2027, 3, 1, 9, 0, 0, 0, time.UTC), Now: time.Date(2027, 3, 1, 9, 0, 5, 0, time.UTC),
	Header: nats.Header{"region": {"eu"}},
	Body:   []byte("\uFEFF" + `{"env":"prod","n":9007199254740993,"price":10.5,"none":null,"user":{"tz":"Asia/Tokyo"},"items":[{"qty":1},{"qty":3}]}` + "\r\n"),
}

func truthOf(source string, msg *swap.Message) (bool, error) {
	program, err := Compile(source, Truth)
	if err != nil {
		return false, err
	}
	return program.Truth(msg, Entry{})
}

func TestWhatIsTrueOfAMessage(t *testing.T) {
	for _, source := range []string{
		`body.env != "test"`, `body["env"] == 'prod' and not (id == "x")`, `subject startsWith "orders." && "red" in tags && tags[0] == "red"`,
		`headers.Region == "eu" && headers["REGION"] == "eu" && headers.Other == ""`, `"Region" in headers && "Other" not in headers`,
		`(headers.Other ?? "none") == "none"`, `(body.missing ?? body.also.missing ?? 1) == 1`, `body?.missing.deeper == nil`, `!("missing" in body) && body.none == nil`,
		`body.price * 2 == 21 && string(body.n) == "9007199254740993"`, `any(body.items, .qty > 2) && sum(body.items, .qty) == 4 && body.items[-1].qty == 3`,
		`now - due == duration("5 seconds") && due.Weekday() == 1 && due.In(timezone(body.user.tz)).Hour() == 18`,
		`subject matches "^orders\\.[a-z]+\\." && split(subject, ".")[1] == "eu" && join(tags, "+") + replace(id, "order-", "") == "red42"`,
		`fromJSON('{"a":[1]}').a == [1] && upper(body.env)[0:1] == "P"`, `body.env in ["prod", "staging"] ? true : false`,
		`body.env matches "^\\pL{1,64}$" && body.env matches "(?i)^[A-Zа-я\\x{4e00}-\\x{9fff}]+$"`,
	} {
		if truth, err := truthOf(source, sample); !truth || err != nil {
			t.Errorf("%s: %v (%v)", source, truth, err)
		}
	}
}

func TestABodyThatIsNotJSONOrLacksTheFieldIsAnErrorAndNeverFalse(t *testing.T) {
	for body, says := range map[string]string{
		"plain text": "not JSON", "": "not JSON", `{"env":"prod"} more`: "not JSON",
		"{}": `body has no "env"`, "[1]": `body has no "env"`, "null": `body has no "env"`, `{"Env":"prod"}`: "add ??",
	} {
		for _, source := range []string{`body.env == "prod"`, `body.env != "test"`, `body.env in ["prod"]`, `body["env"] matches "p"`} {
			if _, err := truthOf(source, &swap.Message{Body: []byte(body)}); !strings.Contains(fmt.Sprint(err), says) {
				t.Errorf("%s on %q: got %v, want %q", source, body, err, says)
			}
		}
	}
	if truth, err := truthOf(`subject == "a" || body.env == "prod"`, &swap.Message{Subject: "a", Body: []byte("text")}); !truth || err != nil {
		t.Errorf("a body that was not needed was decoded: %v", err)
	}
}

func TestAMistakeIsNamedWithItsFix(t *testing.T) {
	for source, says := range map[string]string{
		`bdy.env == "a"`: "the nearest is body", `body.env == test`: "text needs quotes", `body.env = "a"`: "column", `subject`: "true or false",
		`body.env`: `the text "prod", not true or false`, `len(headers) > 0`: "needs a name", `value == "a"`: "only for a kv",
		`let a = 1; a == 1`: "not offered", `len(1..9) > 0`: "not offered", `$env.id == ""`: "not offered", `repeat("a", 9) == ""`: "unknown name repeat",
		`headers.Priority > 0`: "compares text with a number", `body.price == "10.5"`: "convert one side", `due.Weekday() != "Monday"`: "convert one side",
		`body.env in [1, 2]`: "another type", `1 in tags`: "another type",
		`id matches subject`: "written out", `id matches "("`: "regular expressions",
		strings.Repeat(" ", regexpcost.MaxSourceBytes) + "true": "at most", "0" + strings.Repeat("+1", maxNodes) + " > 0": "nodes",
	} {
		if _, err := truthOf(source, sample); !strings.Contains(fmt.Sprint(err), says) {
			t.Errorf("%.40s: got %v, want %q", source, err, says)
		}
	}
}

func TestAnExpressionIsBoundedInMemoryAndTime(t *testing.T) {
	big := &swap.Message{Body: fmt.Appendf(nil, `{"s":%q,"a":[0%s]}`, strings.Repeat("x", 600_000), strings.Repeat(",0", 20_000))}
	for source, says := range map[string]string{
		`replace(body.s, "x", body.s) == ""`: "8 MiB", `join(body.a, body.s) == ""`: "8 MiB", `len(split(body.s, "")) == 0`: "8 MiB",
		`len(map(body.a, body.s + "y")) == 0`: "8 MiB", `len(map(body.a, upper(body.s))) == 0`: "8 MiB",
		`all(body.a, all(body.a, all(body.a, true)))`: "ran for over", `body.s matches "(x?){900}y"`: "ran for over",
	} {
		t.Run(source, func(t *testing.T) {
			t.Parallel()
			// A machine that is slow enough meets the other bound first.
			if _, err := truthOf(source, big); !strings.Contains(fmt.Sprint(err), says) && !strings.Contains(fmt.Sprint(err), "ran for over") {
				t.Errorf("got %v, want %q", err, says)
			}
		})
	}
}
