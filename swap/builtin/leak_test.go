package builtin

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/private"
	"github.com/nats-delayer/delayer/internal/processing"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/internal/wire/problem"
	"github.com/nats-delayer/delayer/swap"
)

const markedBody = `{"s":"Zebra77","n":90210,"f":90210.5,"list":["Zebra77"],"map":{"Zebra77":90210},` +
	`"lines":"Zebra77\nZebra77","odd":"Zebra77 *","escaped":"\u005a\u0065\u0062ra\u0037\u0037"}`

func failureOf(t *testing.T, chain *swap.Chain, body string, dryRun bool) string {
	t.Helper()
	deployment, _ := names.New("", "")
	allowed := func(subject string) *problem.Error { return deployment.CheckAllowed(subject, []string{"orders.>"}) }
	msg := &swap.Message{Subject: "orders.a", ScheduledFor: "orders.a", Header: nats.Header{}, Body: []byte(body), DryRun: dryRun}
	outcome := chain.Process(t.Context(), msg, processing.Rules{Allowed: allowed})
	if outcome.Failure == nil {
		return ""
	}
	return outcome.Failure.Text
}

func hasMark(text string) bool {
	lower := strings.ToLower(text)
	return strings.Contains(lower, "ebra") || strings.Contains(lower, "9021")
}

func TestAnErrorSaysWhatIsWrongWithoutTheValue(t *testing.T) {
	for _, test := range []struct{ settings, body, want string }{
		{`filter: body.a`, "Zebra77", "not JSON: it has a mistake at byte 1"},
		{`filter: body.a`, ` {"a":"Zebra77"`, "ends too early, at byte 15"},
		{`filter: body.a`, `{} Zebra77`, "after the value that ends at byte 2"},
		{`filter: fromJSON(body.s).a`, markedBody, "the text is not JSON"},
		{`filter: body.s`, markedBody, "gave text, not true or false"},
		{`filter: body.s == body.n`, markedBody, "compares text with a number"},
		{`filter: body.n in body.list`, markedBody, "looks for a number"},
		{`filter: body[body.s]`, markedBody, "body has no field or item at body.s"},
		{`filter: body.list[body.n]`, markedBody, "body.list has no field or item at body.n"},
		{`filter: body.s > body.n`, markedBody, "string > int, at column 8"},
		{`filter: 1 < int(body.s)`, markedBody, "int, at column 5 of the expression, cannot read"},
		{`filter: date(body.s) < now`, markedBody, "it needs text such as 2027"},
		{`filter: duration(body.s) == nil`, markedBody, "it needs text such as 10m"},
		{`filter: timezone(body.s) == nil`, markedBody, "it needs an IANA name"},
		{`filter: body.n[1:2] == nil`, markedBody, "cannot work on its value"},
		{`headers: {compute: {A: body.lines}}`, markedBody, "the value for header A has a line break"},
		{`defer: {zone: UTC, days: mon, zone_from: body.s}`, markedBody, "not a time zone"},
		{`kv: {bucket: b, key: body.odd}`, markedBody, "not a valid key"},
		{`rate_limit: {rate: 1/s, key: body.map}`, markedBody, "an object is not text"},
		{`route: {compute: '"mail." + body.s + ".a"'}`, markedBody, `target "mail.*.a": --allow-targets`},
		{`route: {compute: 'body.odd'}`, markedBody, `target "*": this is not a subject`},
		{`route: {compute: 'string(body.n + 1)'}`, markedBody, `target "*"`},
		{`route: {compute: 'body.escaped'}`, `{"escaped":"\u005a\u0065\u0062ra\u0037\u0037"}`, `target "*"`},
		{"route: {compute: '\"orders.\" + body.s'}\n  - {name: q, partition: {count: 2, position: 9}}", markedBody, "only up to 3"},
	} {
		chain, err := buildProcessor(test.settings)
		if err != nil {
			t.Fatal(err)
		}
		if got := failureOf(t, chain, test.body, false); hasMark(got) || !strings.Contains(got, test.want) {
			t.Errorf("%s: got %q, want %q and no value", test.settings, got, test.want)
		}
	}
}

func TestNoFunctionOrOperatorPutsAValueInItsError(t *testing.T) {
	forms := []string{"-A", "!A", "A[B]", "A[B:]", "A.Foo()", "A(B)", "A ? 1 : 2", "A matches 'a'", "due.In(A)", "due.Add(A)",
		"due.AddDate(A, B, 1)", "date(A, B)", "date(A, B, A)", "replace(A, B, A)", "{(A): B}.a"}
	for _, operator := range strings.Fields("+ - * / % ** < == && || in contains startsWith endsWith") {
		forms = append(forms, "A "+operator+" B")
	}
	for _, function := range strings.Fields("all any none one filter map find count sum len type abs ceil floor round min max " +
		"int float string trim trimPrefix trimSuffix upper lower split join indexOf hasPrefix hasSuffix first last keys values " +
		"fromJSON date duration timezone") {
		forms = append(forms, function+"(A)", function+"(A, B)")
	}
	values := []string{"body.s", "body.n", "body.f", "body.list", "body.map"}
	failures := 0
	for _, form := range forms {
		for i := range len(values) * len(values) {
			source := strings.NewReplacer("Add", "Add", "A", values[i%len(values)], "B", values[i/len(values)]).Replace(form)
			chain, err := buildProcessor(fmt.Sprintf("filter: %q", "[("+source+")][0]"))
			if err != nil {
				continue
			}
			failures++
			if got := failureOf(t, chain, markedBody, false); hasMark(got) {
				t.Errorf("%s: %s", source, got)
			}
		}
	}
	if failures < 1000 {
		t.Errorf("only %d expressions were tried", failures)
	}
}

func TestADryRunShowsTheValue(t *testing.T) {
	for _, settings := range []string{`filter: int(body.s) > 1`, `kv: {bucket: b, key: body.odd}`, `route: {compute: body.s}`} {
		chain, err := buildProcessor(settings)
		if err != nil {
			t.Fatal(err)
		}
		if got := failureOf(t, chain, markedBody, true); !hasMark(got) {
			t.Errorf("%s: got %q, want the value", settings, got)
		}
	}
}

func TestAProgramsErrorKeepsOnlyItsOwnWords(t *testing.T) {
	for format, want := range map[string]string{
		"cannot read %s":    `cannot read {"*":"*","*":*,`,
		"cannot read %q":    `cannot read "{\"*\":\"*\"`,
		"cannot read %.10s": `cannot read {"*":"*`,
		"cannot read %v":    "cannot read *",
		"cannot read %#v":   "cannot read []byte*",
		"cannot read %x":    "cannot read *",
	} {
		for _, panics := range []bool{false, true} {
			registry := &swap.Registry{}
			replace := swap.ProcessorFunc(func(_ context.Context, msg *swap.Message) (bool, error) {
				msg.Body = []byte("other")
				return true, nil
			})
			fail := swap.ProcessorFunc(func(context.Context, *swap.Message) (bool, error) {
				err := fmt.Errorf(format, []byte(markedBody))
				if panics {
					panic(err)
				}
				return false, err
			})
			if err := registry.Swap(swap.Step{Name: "replace", Processor: replace}, swap.Step{Name: "p", Processor: fail}); err != nil {
				t.Fatal(err)
			}
			if got := failureOf(t, registry.Acquire(private.Key{}), markedBody, false); hasMark(got) || !strings.Contains(got, want) {
				t.Errorf("%s: got %q, want %q and no value", format, got, want)
			}
		}
	}
}
