package health

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestARouteInSteadyUseHidesNoOtherCaution(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cautions := NewCautions(slog.New(slog.DiscardHandler))
		cautions.Add("orders.a", "an export")
		for i := range 100 {
			cautions.Add(fmt.Sprint("live.", i), "an export")
		}
		text := strings.Join(cautions.Problems(), "\n")
		for _, want := range []string{`"orders.a" counted`, `"live.3", and others under "live"`, "100 so far"} {
			if !strings.Contains(text, want) {
				t.Errorf("the problems lack %s:\n%s", want, text)
			}
		}

		for i := range 100 {
			cautions.Add(fmt.Sprint("job", i), "an export")
		}
		if count := len(cautions.Problems()); count != maxCautions {
			t.Errorf("there are %d problems, want %d", count, maxCautions)
		}
		time.Sleep(cautionTTL + time.Second)
		if problems := cautions.Problems(); problems != nil {
			t.Errorf("an hour later there are still %q", problems)
		}
	})
}
