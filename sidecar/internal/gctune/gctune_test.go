package gctune

import (
	"runtime/debug"
	"testing"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// useOwnSetting gives the collector a percentage that the tuner would never choose.
func useOwnSetting(t *testing.T) uint64 {
	const percent = 777
	t.Setenv("GOGC", "")
	t.Setenv("GOMEMLIMIT", "")
	before := debug.SetGCPercent(percent)
	t.Cleanup(func() { debug.SetGCPercent(before) })
	return percent
}

func TestTheLastStopRestoresTheProgramsSetting(t *testing.T) {
	own := useOwnSetting(t)
	stopFirst := Start()
	stopSecond := Start()

	stopFirst()
	if read("/gc/gogc:percent") == own {
		t.Error("the collector is not tuned while a sidecar still runs")
	}
	stopSecond()
	if got := read("/gc/gogc:percent"); got != own {
		t.Errorf("the percentage is %d after the last stop, want %d", got, own)
	}
}

func TestAnOperatorsSettingIsLeftAlone(t *testing.T) {
	for _, variable := range []string{"GOGC", "GOMEMLIMIT"} {
		own := useOwnSetting(t)
		t.Setenv(variable, "1000000000")
		stop := Start()
		if got := read("/gc/gogc:percent"); got != own {
			t.Errorf("with %s set, the percentage became %d", variable, got)
		}
		stop()
	}
}
