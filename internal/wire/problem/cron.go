package problem

import (
	"slices"
	"strings"
)

// translatesCron reports whether the reason's arguments say what to write in place of a cron expression.
func (r Reason) translatesCron() bool { return CronAWS <= r && r < CronOneTime }

// format returns the format of a reason's text. For another scheduler's cron expression, that depends on
// which of the arguments are given.
func (r Reason) format(args []string) string {
	const zone, start, until, count, expression = 2, 3, 4, 5, 6
	if !r.translatesCron() || len(args) <= expression {
		return texts[r]
	}
	if args[expression] == "" {
		return texts[r] + ", and this cannot be rewritten as one expression; " + cronFields +
			", or use @every with a duration"
	}

	var headers []string
	for arg, header := range [...]string{
		zone:  "Delayer-Time-Zone %[3]q",
		start: "Delayer-At %[4]q",
		until: "Delayer-Until %[5]q",
		count: "Delayer-Count %[6]q",
	} {
		if header != "" && args[arg] != "" {
			headers = append(headers, header)
		}
	}
	lacksOffset := func(time string) bool { return time != "" && !strings.HasSuffix(time, "Z") }
	if args[zone] == "" && slices.ContainsFunc(args[start:count], lacksOffset) {
		headers = append(headers, "your zone or UTC in Delayer-Time-Zone")
	}

	format := texts[r] + "; write %[7]q"
	if len(headers) > 0 {
		format += ", with " + strings.Join(headers, " and ")
	}
	return format
}
