package expression

import "testing"

// Stored versions have expressions that the first release ran. These results are that release's.
func TestAnExpressionKeepsTheResultThatWasRightInTheFirstRelease(t *testing.T) {
	msg := messageWithBody(`{"none":null,"text":"7","attempt":2000,"limit":9e999,"tiny":1e-999,"far":1e9,` +
		`"ns":1803891600000000000}`)
	for source, want := range map[string]string{
		`string(duration("1h") * 1.0 > 5)`: "true",
		`duration("90s") * 1.0 / 1e9`:      "90",
		`duration("1h") * 1e9`:             "3600000000000000000000",
		`duration("1h") * body.far`:        "3600000000000000000000",
		`2 ** 999999999999`:                "+Inf",
		`type(2.0)`:                        "float",
		`max(body.none) ?? 0`:              "0",
		`min(body.text)`:                   "7",
		`sum([due, duration("1h")])`:       "2027-03-04T16:00:00Z",
		`min(2 ** body.attempt, 3600)`:     "3600",
		`min(1000 * 2 ** 1325, 3600)`:      "3600",
		`string(body.limit > 5)`:           "true",
		`string(-1 < body.tiny < 1)`:       "true",
		`min(body.limit, 5)`:               "5",
		`string(5 == body.limit)`:          "false",
		`2 / body.ns`:                      "0.0000000000000000011087140712889843",
		`body.ns / 7e9`:                    "257698800",
		`body.ns / 11e9`:                   "163990145.45454547",
	} {
		got, err := evalText(source, msg)
		if got != want || err != nil {
			t.Errorf("%s: got %q (%v), want %q", source, got, err, want)
		}
	}
}
