package problem

import (
	"slices"
	"strings"
)

// hints returns the advice that a text shows after the stored arguments. It is worked out when the text
// is shown, so it can improve without changing what a refusal weighs.
func (r Reason) hints(args []string) []string {
	switch {
	case (r == HeaderUnknown || r == NotForTarget) && len(args) == 1:
		return []string{suggestions.hint(args[0])}
	case (r == CronField || r == CronStep) && len(args) == 4:
		return cronHints(args[1], args[2])
	}
	return nil
}

// cronHints returns the name and the values of the field at a position of an expression.
func cronHints(expression, position string) []string {
	hints := cronFieldHints[position]
	if position == "5" && len(strings.Fields(expression)) == 6 {
		return []string{hints[0], hints[1] + "; if it is the command of a crontab, leave it out"}
	}
	return hints
}

// cronFieldHints has the name and the values of each field of a cron expression, by its position.
var cronFieldHints = map[string][]string{
	"0": {"second", "0 to 59, a list or range of those, a step such as */5, or *"},
	"1": {"minute", "0 to 59, a list or range of those, a step such as */5, or *"},
	"2": {"hour", "0 to 23, a list or range of those, a step such as */2, or *"},
	"3": {"day of the month", "1 to 31, a list or range of those, a step such as */2, L for the last day, " +
		"L-3 for three days before it, 15W or LW for the nearest Monday to Friday, or *"},
	"4": {"month", "1 to 12 or jan to dec, a list or range of those, a step such as */3, or *"},
	"5": {"weekday", "0 to 7 or sun to sat, a list or range of those, mon#2 for the second Monday, " +
		"fri#L for the last Friday, or *"},
}

const headerPrefix = "Delayer-"

// headerSuggestions says which header to suggest in place of an unknown one. Its names lack the prefix.
type headerSuggestions struct {
	// known lists the headers that a publisher sets. If two are equally near, the earlier one wins.
	known []string
	// synonyms maps the names that people guess to the real header, where the spelling is no guide.
	synonyms map[string]string
}

var suggestions = headerSuggestions{
	known: []string{
		"In", "At", "Time-Zone", "Id", "If-Exists", "Tags", "Cancel", "Cancel-Tag", "Hold", "Move", "Expires",
		"Delivery", "Jitter", "Cron", "Missed", "Until", "Count",
		"Max-Wait", "Target-Nats-Rollup", "Target-Nats-TTL", "Target-Nats-Incr",
		"Retry", "Attempt", "Max-Attempts", "Reason",
	},
	synonyms: map[string]string{
		"delay": "In", "after": "In", "time": "At", "when": "At", "ttl": "Expires",
		"tz": "Time-Zone", "zone": "Time-Zone", "timezone": "Time-Zone",
		"backoff": "Retry", "attempts": "Max-Attempts", "retries": "Max-Attempts", "max-retries": "Max-Attempts",
		"every": "Cron", "repeat": "Cron", "schedule": "Cron",
		"max-delay": "Max-Wait", "rollup": "Target-Nats-Rollup", "nats-ttl": "Target-Nats-TTL",
	},
}

// hint is like Suggest, for an unknown name that begins with the prefix.
func (s headerSuggestions) hint(name string) string {
	word := headerWord(name)
	if known, isSynonym := s.synonyms[word]; isSynonym {
		return suggestion(headerPrefix + known)
	}
	if known, found := near(word, s.known); found {
		return suggestion(headerPrefix + known)
	}
	return ""
}

// nearest returns the header that the first release suggested for an unknown name, however far it is.
func (s headerSuggestions) nearest(name string) string {
	word := headerWord(name)
	if known, isSynonym := s.synonyms[word]; isSynonym {
		return headerPrefix + known
	}
	words := lowerAll(s.known)
	return headerPrefix + s.known[slices.Index(words, nearest(word, words))]
}

// headerWord returns a header's name without the prefix, in lower case.
func headerWord(name string) string {
	name = Clip(name, maxWordBytes)
	return strings.ToLower(name[min(len(headerPrefix), len(name)):])
}
