package header

import "testing"

func TestAHeaderForTheTargetIsSpelledAsTheServerNeedsIt(t *testing.T) {
	for given, want := range map[[2]string][2]string{
		{"delayer-target-nats-rollup", " SUB"}: {"Nats-Rollup", "sub"},
		{TargetTTL, "Never"}:                   {"Nats-TTL", "never"},
		{TargetTTL, "90"}:                      {"Nats-TTL", "90"},
		{TargetTTL, "P1D"}:                     {"Nats-TTL", "24h0m0s"},
		{TargetIncr, "-5"}:                     {"Nats-Incr", "-5"},
		{ForTarget(MsgID), "x"}:                {},
		{"Nats-TTL", "1h"}:                     {},
	} {
		if name, value := OnDelivery(given[0], given[1]); [2]string{name, value} != want {
			t.Errorf("%q gives %q: %q, want %q", given, name, value, want)
		}
	}
}
