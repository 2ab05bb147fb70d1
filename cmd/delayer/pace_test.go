package main

import (
	"strings"
	"testing"

	"github.com/spf13/pflag"
)

func TestThePaceTakesAnAmountOrOff(t *testing.T) {
	for _, c := range []struct {
		args            []string
		messages, bytes int64
	}{
		{nil, 10_000, 8 << 20},
		{[]string{"--core-rate", " 500/s", "--core-byte-rate", "2 MiB/s"}, 500, 2 << 20},
		{[]string{"--core-rate", "OFF", "--core-byte-rate", "off"}, noLimit, noLimit},
	} {
		var messages, bytes int64
		flags := pflag.NewFlagSet("", pflag.ContinueOnError)
		registerPace(flags, &messages, &bytes)
		if err := flags.Parse(c.args); err != nil || messages != c.messages || bytes != c.bytes {
			t.Errorf("%q gives %d messages and %d bytes, and the error %v", c.args, messages, bytes, err)
		}
		for _, bad := range []string{"0", "-1", "fast", "5/m"} {
			for _, name := range []string{"core-rate", "core-byte-rate"} {
				if err := flags.Set(name, bad); err == nil || !strings.Contains(err.Error(), "or off") {
					t.Errorf("--%s %s gives the error %v", name, bad, err)
				}
			}
		}
	}
}
