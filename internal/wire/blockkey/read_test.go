package blockkey

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func TestAKeyBlocksEachOfItsReadings(t *testing.T) {
	for key, want := range map[string]string{
		"block.tag.user.7":       "user.7",
		"block.tag.user=2E7":     "user.7",
		"block.tag.user=2e7":     "user.7 | user=2e7",
		"block.tag.tenant/42":    "tenant/42",
		"block.tag.user=42":      "user=42",
		"block.tag.a=b=":         "a=b=",
		"block.tag.a=+5":         "a=+5",
		"block.tag.size=25":      "size% | size=25",
		"block.tag.size=20":      "size=20",
		"block.tag.color=FF0000": "color=FF0000",
		"block.tag.eu=2Fuser.7":  "eu/user.7 | eu=2Fuser.7",
		"block.tag.=2A":          "*",
		"block.id.a.b.c":         "a on b.c | a.b on c",
		"block.id.a=2Eb.c":       "a.b on c",
		"block.tag.a=2Db":        "a=2Db",
		"block.id.eu/1.a/b":      "eu/1 on a/b",
		"block.id.#12.a":         "#12 on a",
	} {
		var got []string
		for _, target := range Readings(key, nil) {
			if target.Tag == "" {
				target.Tag = target.ID + " on " + target.Subject
			}
			got = append(got, target.Tag)
		}
		if strings.Join(got, " | ") != want || Mistake(key) != "" {
			t.Errorf("%s blocks %q and has the mistake %q, want %s", key, got, Mistake(key), want)
		}
	}
}

func TestAKeyThatCanMatchNothingIsExplained(t *testing.T) {
	for key, fix := range map[string]string{
		"block.tags.x":                          `write "block.tag.x"`,
		"block.Tag.User":                        `write "block.tag.User"`,
		"block.IDs.x.a":                         `write "block.id.x.a"`,
		"block.user7":                           "block.tag.<tag> or block.id.<id>.<subject>",
		"block.orders.timeout.x":                "block.tag.<tag> or block.id.<id>.<subject>",
		"block.tag":                             "block.tag.<tag>",
		"block.id":                              "block.id.<id>.<subject>",
		"block.id.x":                            `no subject; write "block.id.x.<subject>"`,
		"block.id.x.orders.*":                   "wildcard",
		"block.tag.>":                           "wildcard",
		"block.tag.a,b":                         "one key for each tag",
		"block.tag.\u00a0a":                     "white space",
		"block.id.x.orders=2Etimeout":           "dots of the subject as they are",
		"block.id.#x.a":                         "such as #12",
		"block.tag." + strings.Repeat("x", 257): "at most 256",
	} {
		if got := Mistake(key); !strings.Contains(got, fix) || Readings(key, nil) != nil {
			t.Errorf("%s: got %q and the readings %v, want %q", key, got, Readings(key, nil), fix)
		}
	}
}

func TestTheRunOfASeriesWithALongIDCanBeBlocked(t *testing.T) {
	target, err := ForID("a", strings.Repeat("x", 250)+"@2027-03-04T02:00:00Z")
	if err != nil || !Blocks(target.Key(), nil, target) {
		t.Errorf("got %v and %v", target, err)
	}
}

func TestCommonTargetsHaveFewSpellings(t *testing.T) {
	for target, want := range map[Target]int{
		{ID: "0b8f7c1e-52d3-4a6b-9c0d-7e1f2a3b4c5d", Subject: "eu.customer_7.orders.timeout"}: 1,
		{ID: "#12", Subject: "a.b"}: 2,
		{Tag: "user.7"}:             3,
		{ID: "nightly@2027-03-04T02:00:00Z", Subject: "a.b"}: 18,
		{Tag: "a/b/c/d/e"}:   81,
		{Tag: "a/b/c/d/e/f"}: 0,
	} {
		if got := len(target.AllKeys()); got != want {
			t.Errorf("the %s has %d keys, want %d", target, got, want)
		}
	}
}

// The mirror finds a key only through UsualKeys or Unusual, so together they must cover each reading. So
// must AllKeys alone.
func TestEveryReadingOfAKeyLeadsBackToIt(t *testing.T) {
	pieces := []string{"a", "2", "E", ".", ".", "/", "=", "=2E", "=2e", "=2F", "=25", "=3D", "=41", "=2D", "é", "=C3=a9", "*", "-"}
	random := rand.New(rand.NewPCG(1, 2))
	checked := 0
	for range 20_000 {
		key := []string{tagPrefix, idPrefix}[random.IntN(2)]
		for range 1 + random.IntN(7) {
			key += pieces[random.IntN(len(pieces))]
		}
		readings := Readings(key, nil)
		if (Mistake(key) == "") != (len(readings) > 0) {
			t.Fatalf("%s has the readings %v and the mistake %q", key, readings, Mistake(key))
		}
		for _, target := range readings {
			checked++
			if err := checkFindable(key, target); err != nil {
				t.Fatal(err)
			}
		}
	}
	if checked < 10_000 {
		t.Errorf("only %d readings were checked", checked)
	}
}

func checkFindable(key string, target Target) error {
	unescaped, isUnusual := Unusual(key)
	isIndexed := isUnusual && unescaped == target.Unescaped()
	if !isIndexed && !slices.Contains(target.UsualKeys(), key) {
		return fmt.Errorf("%s blocks the %s, which does not lead to it", key, target)
	}
	if all := target.AllKeys(); all != nil && !slices.Contains(all, key) {
		return fmt.Errorf("%s blocks the %s, but is not among all its keys", key, target)
	}
	if exact := Readings(target.Key(), []byte(ExactValue)); !slices.Equal(exact, []Target{target}) {
		return fmt.Errorf("the exact key of the %s blocks %v", target, exact)
	}
	return nil
}
