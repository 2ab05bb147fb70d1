package expression

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/config/regexpcost"
	"github.com/nats-delayer/delayer/internal/testutil/fuzzing"
	"github.com/nats-delayer/delayer/swap"
)

const sampleJSON = `{"env":"prod","n":9007199254740993,"price":10.5,"none":null,` +
	`"user":{"tz":"Asia/Tokyo"},"items":[{"qty":1},{"qty":3}]}`

var sample = &swap.Message{
	Subject: "orders.eu.timeout",
	ID:      "order-42",
	Tags:    []string{"red"},
	Due:     time.Date(2027, 3, 1, 9, 0, 0, 0, time.UTC),
	Now:     time.Date(2027, 3, 1, 9, 0, 5, 0, time.UTC),
	Header:  nats.Header{"region": {"eu"}},
	Body:    []byte("\uFEFF" + sampleJSON + "\r\n"),
}

// evalBool compiles an expression and evaluates it.
func evalBool(source string, msg *swap.Message) (bool, error) {
	program, err := Compile(source, Bool)
	if err != nil {
		return false, err
	}
	return program.Bool(msg)
}

func errorContains(err error, text string) bool {
	return err != nil && strings.Contains(err.Error(), text)
}

func TestExpressionsThatAreTrue(t *testing.T) {
	for _, source := range []string{
		`body.env != "test"`,
		`body["env"] == 'prod' and not (id == "x")`,
		`subject startsWith "orders." && "red" in tags && tags[0] == "red"`,
		`headers.Region == "eu" && headers["REGION"] == "eu" && headers.Other == ""`,
		`"Region" in headers && "Other" not in headers`,
		`(headers.Other ?? "none") == "none"`,
		`(body.missing ?? body.also.missing ?? 1) == 1`,
		`body?.missing.deeper == nil`,
		`!("missing" in body) && body.none == nil`,
		`body.price * 2 == 21 && string(body.n) == "9007199254740993"`,
		`any(body.items, .qty > 2) && sum(body.items, .qty) == 4 && body.items[-1].qty == 3`,
		`now - due == duration("5 seconds") && due.Weekday() == 1 && due.In(timezone(body.user.tz)).Hour() == 18`,
		`subject matches "^orders\\.[a-z]+\\." && split(subject, ".")[1] == "eu"`,
		`join(tags, "+") + replace(id, "order-", "") == "red42"`,
		`fromJSON('{"a":[1]}').a == [1] && upper(body.env)[0:1] == "P"`,
		`body.env in ["prod", "staging"] ? true : false`,
		`body.env matches "^\\pL{1,64}$" && body.env matches "(?i)^[A-Zа-я\\x{4e00}-\\x{9fff}]+$"`,
	} {
		result, err := evalBool(source, sample)
		if !result || err != nil {
			t.Errorf("%s: got %v (%v), want true", source, result, err)
		}
	}
}

func TestABadBodyOrAMissingFieldIsAnErrorAndNeverFalse(t *testing.T) {
	sources := []string{`body.env == "prod"`, `body.env != "test"`, `body.env in ["prod"]`, `body["env"] matches "p"`}
	for body, want := range map[string]string{
		"plain text":          "not JSON",
		"":                    "not JSON",
		`{"env":"prod"} more`: "not JSON",
		"{}":                  `body has no "env"`,
		"[1]":                 `body has no "env"`,
		"null":                `body has no "env"`,
		`{"Env":"prod"}`:      "add ??",
	} {
		for _, source := range sources {
			_, err := evalBool(source, &swap.Message{Body: []byte(body)})
			if !errorContains(err, want) {
				t.Errorf("%s on %q: got %v, want %q", source, body, err, want)
			}
		}
	}
}

func TestTheBodyIsDecodedOnlyIfItIsNeeded(t *testing.T) {
	result, err := evalBool(`subject == "a" || body.env == "prod"`, &swap.Message{Subject: "a", Body: []byte("text")})
	if !result || err != nil {
		t.Errorf("got %v (%v), want true", result, err)
	}
}

func TestAnErrorNamesTheMistakeAndItsFix(t *testing.T) {
	for _, test := range []struct{ source, want string }{
		{`bdy.env == "a"`, "the nearest is body"},
		{`body.env == test`, "text needs quotes"},
		{`body.env = "a"`, "column"},
		{`subject`, "true or false"},
		{`body.env`, `gave text, not true or false`},
		{`len(headers) > 0`, "needs a name"},
		{`value == "a"`, "only for a kv"},
		{`let a = 1; a == 1`, "not supported"},
		{`len(1..9) > 0`, "not supported"},
		{`$env.id == ""`, "not supported"},
		{`repeat("a", 9) == ""`, "unknown name repeat"},
		{`headers.Priority > 0`, "compares text with a number"},
		{`body.price == "10.5"`, "convert one side"},
		{`due.Weekday() != "Monday"`, "convert one side"},
		{`body.env in [1, 2]`, "another type"},
		{`1 in tags`, "another type"},
		{`id matches subject`, "written out"},
		{`id matches "("`, "regular expressions"},
		{strings.Repeat(" ", regexpcost.MaxSourceBytes) + "true", "at most"},
		{"0" + strings.Repeat("+1", maxNodes) + " > 0", "nodes"},
	} {
		_, err := evalBool(test.source, sample)
		if !errorContains(err, test.want) {
			t.Errorf("%.40s: got %v, want %q", test.source, err, test.want)
		}
	}
}

func TestAnEvaluationIsLimitedInMemoryAndTime(t *testing.T) {
	const tooLarge, tooSlow = "8 MiB", "ran for over"
	body := fmt.Appendf(nil, `{"s":%q,"a":[0%s]}`, strings.Repeat("x", 600_000), strings.Repeat(",0", 20_000))
	for source, want := range map[string]string{
		`replace(body.s, "x", body.s) == ""`:          tooLarge,
		`join(body.a, body.s) == ""`:                  tooLarge,
		`len(split(body.s, "")) == 0`:                 tooLarge,
		`len(map(body.a, body.s + "y")) == 0`:         tooLarge,
		`len(map(body.a, upper(body.s))) == 0`:        tooLarge,
		`all(body.a, all(body.a, all(body.a, true)))`: tooSlow,
		`body.s matches "(x?){900}y"`:                 tooSlow,
	} {
		t.Run(source, func(t *testing.T) {
			t.Parallel()
			_, err := evalBool(source, &swap.Message{Body: body})
			// A slow machine may reach the time limit before the memory limit.
			if !errorContains(err, want) && !errorContains(err, tooSlow) {
				t.Errorf("got %v, want %q", err, want)
			}
		})
	}
}

func TestAGrowingResultIsStoppedInLittleMemory(t *testing.T) {
	msg := messageWithBody(`{"text":"` + strings.Repeat("x", 100_000) + `","list":[` + strings.Repeat("1,", 2000) + `1]}`)
	for _, source := range []string{
		`replace(body.text, "x", body.text)`,
		`join(body.list, body.text)`,
		`len(map(body.list, body.text + "x"))`,
	} {
		program, err := Compile(source, Text)
		if err != nil {
			t.Fatal(err)
		}
		fuzzing.WantRefusal(t, source, "over 8 MiB", 16<<20, func() error {
			_, err := program.Text(msg)
			return err
		})
	}
}
