package expression

import (
	"fmt"
	"math/big"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/nats-delayer/delayer/internal/config/regexpcost"
	"github.com/nats-delayer/delayer/internal/testutil/fuzzing"
	"github.com/nats-delayer/delayer/swap"
)

func evalText(source string, msg *swap.Message) (string, error) {
	program, err := Compile(source, Text)
	if err != nil {
		return "", err
	}
	return program.Text(msg)
}

func TestALongNumberIsExact(t *testing.T) {
	msg := messageWithBody(`{"a":12345678901234567891,"b":12345678901234567892,"n":9007199254740993,` +
		`"max":9223372036854775807,"wei":1.000000000000000001,"unused":1e999999999,"tenth":0.10000000000000001}`)
	for _, source := range []string{
		`body.a != body.b && body.a == body.a`,
		`body.a < body.b && body.b > body.a && !(body.a >= body.b) && !(body.b <= body.a)`,
		`body.a < body.b < body.b + 1`,
		`body.a in [1, body.a] && body.a not in [body.b]`,
		`[body.a] != [body.b] && {k: body.a} != {k: body.b} && {k: body.a + 1} == {k: body.b}`,
		`body.a == 12345678901234567891 && body.a != 12_345_678_901_234_567_892`,
		`"é" != "" && body.a == 1.2345678901234567891e19 && body.a != 12345678901234567892.0`,
		`body.a in [12345678901234567891] && -body.a == -12345678901234567891`,
		`string(body.a) == "12345678901234567891" && join([body.a], "") == "12345678901234567891"`,
		`body.a matches "891$" && hash(body.a) == hash("12345678901234567891")`,
		`body.b - body.a == 1 && body.a % 100 == 91 && body.a * 10 == 123456789012345678910`,
		`string(body.a / 10) == "1234567890123456789.1" && string(body.a + 0.5) == "12345678901234567891.5"`,
		`floor(body.a / 7) * 7 + body.a % 7 == body.a && ceil(body.a / 10) == 1234567890123456790`,
		`round(body.a + 0.5) == body.b && round(-body.a - 0.5) == -body.b && floor(-body.a - 0.5) == -body.b`,
		`int(body.a) == body.a && float(body.a) != float(body.b) && abs(-body.a) == body.a`,
		`min(body.b, body.a) == body.a && max([body.a, [body.b]]) == body.b`,
		`sum([body.a, 1]) == body.b && sum([body.a, body.b], # - body.a) == 1`,
		`type(body.a) == "int" && type(body.wei) == "float"`,
		`int("12345678901234567891") == body.a && float("12345678901234567892") == body.b`,
		`fromJSON("12345678901234567891") == body.a && fromJSON("12345678901234567892") != body.a`,
		`body.n != 9007199254740992.0 && body.n > 9007199254740992.0 && string(body.n / 1) == "9007199254740993"`,
		`string(round(body.n)) == "9007199254740993" && string(body.n * 1.0) == "9007199254740993"`,
		`body.max + 1 == 9223372036854775808 && body.max * 2 > body.max && sum([body.max, 1]) > 0`,
		`4294967296 * 4294967296 == 18446744073709551616 && string(10 ** 23) == "100000000000000000000000"`,
		`string(body.wei) == "1.000000000000000001" && body.wei > 1`,
		`body.tenth == 0.1`,
	} {
		result, err := evalBool(source, msg)
		if !result || err != nil {
			t.Errorf("%s: got %v (%v), want true", source, result, err)
		}
	}
}

func TestANumberMeansTheSameHoweverItIsWritten(t *testing.T) {
	sources := []string{
		`string(N)`, `N % 7`, `type(N)`, `hash(N)`, `string({k: N} == {k: body.plain})`, `[5, 6][N - N]`,
		`due + duration("1s") * (N - N + 1)`, `N + 1`, `int(string(N))`, `string(N in [body.plain])`,
	}
	for plain, spellings := range map[string][]string{
		"1000":                 {"1e3", "1E+3", "1000.0", "10000e-1", "1000.00000000000000000000"},
		"0":                    {"-0", "-0.0", "0e9"},
		"9007199254740993":     {"9007199254740993.0", "9.007199254740993e15"},
		"12345678901234567891": {"12345678901234567891.00", "1.2345678901234567891e19"},
	} {
		for _, spelling := range spellings {
			msg := messageWithBody(fmt.Sprintf(`{"plain":%s,"n":%s,"text":%[2]q}`, plain, spelling))
			if isSame, err := evalBool("body.plain == "+spelling, msg); !isSame || err != nil {
				t.Errorf("the literal %s is not %s (%v)", spelling, plain, err)
			}
			for _, source := range sources {
				want, wantErr := evalText(strings.ReplaceAll(source, "N", "body.plain"), msg)
				for _, number := range []string{"body.n", "fromJSON(body.text)", "int(body.text)"} {
					source := strings.ReplaceAll(source, "N", number)
					got, err := evalText(source, msg)
					if got != want || err != nil || wantErr != nil {
						t.Errorf("%s for %s: got %q (%v), want %q (%v)", source, spelling, got, err, want, wantErr)
					}
				}
			}
		}
	}
}

func TestOrdinaryArithmeticIsAsInExpr(t *testing.T) {
	for source, want := range map[string]string{
		`max(now - due, duration("1s"))`:          "5s",
		`7 / 2`:                                   "3.5",
		`0.1 + 0.2`:                               "0.30000000000000004",
		`-7 % 2`:                                  "-1",
		`2 ** -1`:                                 "0.5",
		`body.n / 0`:                              "+Inf",
		`int(-body.price)`:                        "-10",
		`round(body.price) + abs(-1)`:             "12",
		`sum([]) + min(3, 2.5) + max([1, 2])`:     "4.5",
		`sum([duration("1s"), duration("2s")])`:   "3s",
		`duration("1s") * -2`:                     "-2s",
		`due.AddDate(0, 0, len(tags) * -1).Day()`: "28",
		`string(0 < body.price < 11)`:             "true",
		`"a" < "b" && due < now ? id + "!" : 1`:   "order-42!",
	} {
		got, err := evalText(source, sample)
		if got != want || err != nil {
			t.Errorf("%s: got %q (%v), want %q", source, got, err, want)
		}
	}
}

func TestAMistakeWithNumbersIsAnError(t *testing.T) {
	msg := messageWithBody(`{"a":12345678901234567891,"huge":1e999999999,"tiny":1e-500,"huger":2e999999999}`)
	for source, want := range map[string]string{
		`body.huge < body.huger`:               "over 400 digits",
		`body.tiny == 0`:                       "over 400 digits",
		`string(body.huge) == ""`:              "over 400 digits",
		`body.huger in [body.huge]`:            "over 400 digits",
		`body.huge - 1 > 1`:                    "over 400 digits",
		`duration("1h") * 1e17 > now - due`:    "invalid operation",
		`body.a == "12345678901234567891"`:     "compares a number with text",
		`body.a % 0 == 1`:                      "divide by zero",
		`body.a % 1.5 == 1`:                    "invalid operation",
		`int("1.5") == 1`:                      "cannot read its value",
		`int(body.a / 0) == 1`:                 "cannot read its value",
		`false && id == 123456789012345678901`: "compares text with a number",
		// These are found with no message.
		`false && due > 5`:      "mismatched types",
		`false && abs(id) == 1`: "invalid argument",
	} {
		_, err := evalBool(source, msg)
		if !errorContains(err, want) || errorContains(err, "1234567") {
			t.Errorf("%s: got %v, want %q and no value", source, err, want)
		}
	}
}

func TestALongLiteralDoesNotHideTheCostOfAPattern(t *testing.T) {
	if regexpcost.Parts(`id matches "a{1000}" && body.n == 12345678901234567891`) < 1000 {
		t.Error("the pattern was not counted")
	}
}

func TestWholeNumbersAgreeWithMathBig(t *testing.T) {
	program, err := Compile(`join([body.a + body.b, body.a - body.b, body.a * body.b, body.a % body.b, `+
		`int(body.a * body.b / body.b), -body.a, body.a < body.b, body.a == body.b], " ")`, Text)
	if err != nil {
		t.Fatal(err)
	}
	// The numbers lie around the powers of two, where one representation gives way to the next.
	numbers := rapid.Custom(func(t *rapid.T) *big.Int {
		power := rapid.SampledFrom([]uint{3, 26, 27, 31, 32, 52, 53, 54, 62, 63, 64, 100}).Draw(t, "power")
		n := new(big.Int).Lsh(big.NewInt(rapid.SampledFrom([]int64{-1, 1}).Draw(t, "sign")), power)
		return n.Add(n, big.NewInt(rapid.Int64Range(-2, 2).Draw(t, "offset")))
	})
	rapid.Check(t, func(t *rapid.T) {
		a, b := numbers.Draw(t, "a"), numbers.Draw(t, "b")
		got, err := program.Text(messageWithBody(fmt.Sprintf(`{"a":%v,"b":%v.0}`, a, b)))
		want := fmt.Sprint(new(big.Int).Add(a, b), new(big.Int).Sub(a, b), new(big.Int).Mul(a, b),
			new(big.Int).Rem(a, b), a, new(big.Int).Neg(a), a.Cmp(b) < 0, a.Cmp(b) == 0)
		if got != want || err != nil {
			t.Fatalf("got %s (%v), want %s", got, err, want)
		}
	})
}

func BenchmarkArithmetic(b *testing.B) {
	program, err := Compile(`body.price * 2 > 20 && body.items[0].qty + 1 == 2`, Bool)
	if err != nil {
		b.Fatal(err)
	}
	b.ReportAllocs()
	for b.Loop() {
		if result, err := program.Bool(sample); !result || err != nil {
			b.Fatal(result, err)
		}
	}
}

func TestAComputedValueStopsAtItsLimit(t *testing.T) {
	msg := messageWithBody(`{"text":"` + strings.Repeat("x", 100_000) + `","list":[` + strings.Repeat("1,", 2000) + `1]}`)
	program, err := Compile(`map(body.list, body.text)`, Value)
	if err != nil {
		t.Fatal(err)
	}
	fuzzing.WantRefusal(t, "a list of one large text", ErrOverLimit.Error(), 16<<20, func() error {
		_, err := program.JSON(msg, 1<<20)
		return err
	})
}
