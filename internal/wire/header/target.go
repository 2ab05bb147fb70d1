package header

import (
	"strconv"
	"strings"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// The log would act on a header such as Nats-TTL itself. So a publisher who means it for the target puts
// targetPrefix before its name, and the prefix comes off when the message is delivered.
const targetPrefix = "Delayer-Target-"

// targetHeaders lists the headers with that prefix. JetStream's other headers are not offered. For example, a
// stream checks Nats-Expected-Last-Sequence before Nats-Msg-Id, so it would refuse the repeat of a delivery that
// it has stored.
var targetHeaders = []string{TargetRollup, TargetTTL, TargetIncr}

// checkTargetHeaders refuses the values that every stream would refuse, and a rollup of other subjects.
func (p *parser) checkTargetHeaders() {
	p.choice(TargetRollup, problem.NotRollup, "sub")
	if p.has(TargetTTL) && serverTTL(p.single(TargetTTL)) == "" {
		p.fail(problem.BadDuration, TargetTTL, p.single(TargetTTL), problem.NotTTL)
	}
	if p.has(TargetIncr) {
		if _, err := strconv.ParseInt(p.single(TargetIncr), 10, 64); err != nil {
			p.fail(problem.BadValue, TargetIncr, p.single(TargetIncr), problem.NotIncrement)
		}
	}
}

// serverTTL returns a time to live as the server reads it, or "" if the value is none. Besides a duration, it
// takes the server's own forms: a number of seconds, and "never".
func serverTTL(value string) string {
	if strings.EqualFold(value, "never") {
		return "never"
	}
	if seconds, err := strconv.ParseUint(value, 10, 31); err == nil && seconds > 0 {
		return value
	}
	ttl, err := ParseDuration(value)
	if err != nil || ttl < time.Second {
		return ""
	}
	return ttl.String()
}

// ForTarget returns the name under which a publisher sets one of JetStream's headers on the delivery.
func ForTarget(name string) string { return targetPrefix + name }

// IsForTarget reports whether a header asks for one of JetStream's on the delivery.
func IsForTarget(name string) bool { return indexFold(targetHeaders, strings.TrimSpace(name)) >= 0 }

// OnDelivery returns the header of JetStream's that a scheduled message's header asks for, spelled as the server
// needs it. It returns empty strings for any other header.
func OnDelivery(name, value string) (deliveredName, deliveredValue string) {
	i := indexFold(targetHeaders, strings.TrimSpace(name))
	if i < 0 {
		return "", ""
	}
	value = strings.ToLower(Trim(value))
	if targetHeaders[i] == TargetTTL {
		value = serverTTL(value)
	}
	return targetHeaders[i][len(targetPrefix):], value
}

// CheckNotForLog refuses a header that only the target could use, and that the log would refuse in its own words.
func CheckNotForLog(h map[string][]string) *problem.Error {
	for _, prefixed := range targetHeaders {
		if name := prefixed[len(targetPrefix):]; Has(h, name) {
			return problem.New(problem.BadHeader,
				"%s %s: this would apply to delayer's log, which does not allow it; to set it on the delivery, name it %s",
				name, problem.Quote(Get(h, name)), prefixed)
		}
	}
	return nil
}

// ReuseTargetHeaders changes the headers of a message that a stream has stored, so that it can be scheduled
// again. It keeps its time to live. It loses a rollup and an increment, which have had their effect: a second
// rollup would remove the messages that came since, and a second increment would count twice.
func ReuseTargetHeaders(h map[string][]string) {
	ttl := Get(h, TargetTTL[len(targetPrefix):])
	for _, prefixed := range targetHeaders {
		Remove(h, prefixed[len(targetPrefix):])
	}
	if serverTTL(ttl) != "" && !Has(h, TargetTTL) {
		h[TargetTTL] = []string{ttl}
	}
}
