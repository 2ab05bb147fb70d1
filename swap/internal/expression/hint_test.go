package expression

import (
	"fmt"
	"strings"
	"testing"
)

func TestAnUnknownNameGetsAHintOnlyIfOneIsNear(t *testing.T) {
	for source, want := range map[string]string{
		`toJSON(body) == ""`:    "unknown name toJSON; the functions are abs, all,",
		`body.env == test`:      "unknown name test; a field is body.test,",
		`body.n != null`:        "unknown name null; write nil",
		`body.n != None`:        "unknown name None; write nil",
		`body.paid == True`:     "the nearest is true",
		`subjcet == ""`:         "the nearest is subject",
		`ID == ""`:              "the nearest is id",
		`fromJson(id) == 1`:     "the nearest is fromJSON",
		`hsah(id) % 100 < 5`:    "the nearest is hash",
		`reduce(tags, #) == ""`: "unknown name reduce; the functions are",
	} {
		_, err := Compile(source, Bool)
		got := fmt.Sprint(err)
		if !strings.Contains(got, want) || strings.Contains(got, "nearest") != strings.Contains(want, "nearest") {
			t.Errorf("%s: got %q, want %q", source, got, want)
		}
	}
}
