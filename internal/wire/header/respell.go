package header

import (
	"strconv"
	"strings"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/level"
)

// Respell rewrites the times, durations and counts that the first release would refuse or misread, in a
// spelling that means the same at every format level. So a publisher need not know which version reads its
// message. Call it for headers that Parse has accepted. It changes h, but none of its slices.
func Respell(h map[string][]string, loadZone ZoneLoader) {
	for name, values := range h {
		if !IsOwn(name) || len(values) == 0 {
			continue
		}
		value := Trim(values[0])
		portable := value
		switch name := strings.TrimSpace(name); {
		case indexFold(durationHeaders, name) >= 0:
			portable = portableDuration(value)
		case strings.EqualFold(name, At), strings.EqualFold(name, Until):
			portable = portableTime(value, h, loadZone)
		case strings.EqualFold(name, Count):
			portable = portableCount(value)
		case strings.EqualFold(name, Cron):
			portable = portableInterval(value)
		}
		if portable != value {
			h[name] = []string{portable}
		}
	}
}

// durationHeaders are the headers of the first release that have a duration.
var durationHeaders = []string{In, Hold, Expires, Jitter}

func portableDuration(value string) string {
	if _, err := parseDurationAt(level.One, value); err == nil {
		return value
	}
	d, err := ParseDuration(value)
	if err != nil {
		return value
	}
	return d.String()
}

// portableInterval is portableDuration for the duration in a cron expression that begins with @every.
func portableInterval(value string) string {
	text := normalizeCron(value)
	if !hasPrefixFold(text, every) {
		return value
	}
	interval := text[len(every):]
	if portable := portableDuration(interval); portable != interval {
		return every + " " + portable
	}
	return value
}

func portableCount(value string) string {
	count, err := ParseWhole(value)
	if err != nil {
		return value
	}
	return strconv.FormatInt(count, 10)
}

// portableTime keeps a local time local if it can, so that the sidecar's time zone database still decides.
func portableTime(value string, h map[string][]string, loadZone ZoneLoader) string {
	if _, isUsual := parseRFC3339(value); isUsual {
		return value
	}
	current := timeReader{level: level.Current, loadZone: loadZone}
	if Has(h, TimeZone) {
		current.zone, _ = loadZone(Trim(Get(h, TimeZone))) // Parse has checked the name.
	}
	t, zoned, err := current.read(value)
	if err != nil || t.Location() == uncheckedZone && zoned {
		return value
	}

	spellings := []string{value}
	if zoned {
		spellings = append(spellings, t.Format("2006-01-02T15:04:05.999999999")+"["+t.Location().String()+"]")
	}
	released := current
	released.level = level.One
	for _, spelling := range spellings {
		if same, _, err := released.read(spelling); err == nil && same.Equal(t) {
			return spelling
		}
	}
	return t.UTC().Format(time.RFC3339Nano)
}
