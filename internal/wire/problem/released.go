package problem

import "slices"

// This file is frozen. It has the texts that the first release gave to refusals. At format level 1 their
// lengths decide which messages are admitted and which final states are forgotten, so a change of one
// byte here would give a released log another meaning. The texts that users see today are in texts.go.

// releasedCauses has what followed the header's name and its value. The arguments are numbered as in
// texts.go.
var releasedCauses = map[Reason]string{
	GivenTwice:    "given again as %[3]q; give it once",
	InWithAt:      "given with Delayer-At %[3]q; keep one of them",
	NeedsCancel:   "it only goes with a cancel; add Delayer-Cancel or Delayer-Cancel-Tag, or remove it",
	NeedsCron:     "it only goes with a recurrence; add Delayer-Cron, or remove it",
	MoveNeedsTime: "no new due time; add Delayer-In or Delayer-At",
	NotWithMove:   "a move changes only the due time; remove this header, or publish the ID again without Delayer-Move",
	NotIfExists:   "use one of replace, keep",
	NotDelivery:   "use one of auto, stream, core",
	NotMissed:     "use one of once, skip, all",
	NotCount:      "use a whole number from 1, in digits alone",
	OnlyForImport: `only "delayer import" sets it; remove it`,
	ExpiresAtOnce: "every message would expire; use a longer duration, or leave the header out",
	ValueTooLong:  "longer than 128 bytes; write it in fewer",

	EmptyID:     "empty; give an ID",
	EmptyTag:    "empty; name the tag to cancel",
	NameTooLong: "longer than 256 bytes; use a shorter one, or a hash of it",
	NameNotText: "use UTF-8 text on one line",
	TooManyTags: "more than 8 tags; use fewer",

	NotDuration:      "not a duration; write one like 90s, 1h30m, 2d or PT15M",
	NegativeDuration: "negative; use 0s for now, or a positive duration",
	NoUnit:           "a number has no unit; add one, as in %[3]ss or %[3]sms",
	CalendarUnit:     "months and years have no fixed length; use days, as in 30d, or a due time",
	DurationTooLong:  "longer than 100 years; use a shorter duration",

	NotTime:          "not a time; write one like 2027-03-04T15:00:00Z, or Unix seconds",
	NoSuchTime:       "no such date or time; check each field, in the order year, month, day",
	AmbiguousDate:    "the order of day and month is unknown; write the year first, as in 2027-03-04T15:00:00Z",
	ZoneAbbreviation: "a zone's abbreviation can mean several offsets; write one like +01:00, or name an IANA zone",
	NoOffset:         "it has no offset; add Z or one like +01:00, or name a zone with Delayer-Time-Zone or --zone",
	TimeTooEarly:     "before the year 2000, so probably a time that was never set; for now, use Delayer-In: 0s",
	TimeTooFar:       "more than 100 years ahead; check the year, and that a Unix time is in seconds or milliseconds",
	TimeRepeats:      "the clocks of %[3]s show that time twice; add the offset, %[4]s or %[5]s",
	TimeSkipped:      "the clocks of %[3]s skip that time; choose another, or add an offset",
	UnknownZone:      "unknown time zone; use an IANA name, such as Europe/Paris or UTC",
	NoSummerTime:     "an abbreviation leaves summer time open; name the place, such as America/New_York or America/Denver",

	CronTooLong:   "longer than 256 bytes; use ranges and steps",
	CronShorthand: "use @hourly, @daily, @weekly, @monthly, @yearly, or @every and a duration",
	CronHasZone:   "give the zone apart from the expression, with Delayer-Time-Zone or --zone",
	CronFieldCount: "it has %[3]s fields; write minute, hour, day, month and weekday, " +
		"as in 0 9 * * mon-fri, with seconds in front if wanted",
	// In these two, the fifth argument is the library's text.
	CronField:        "%[5]s; write minute, hour, day, month and weekday, as in 0 9 * * mon-fri, or use @every",
	CronStep:         "%[5]s; write minute, hour, day, month and weekday, as in 0 9 * * mon-fri, or use @every",
	CronNeverRuns:    "it can never run, since those months have no such day; check the day and the month",
	IntervalTooShort: "use an interval of 10ms or more",
	SeriesNeedsID:    "a series needs a name by which to replace and cancel it; add Delayer-Id",
	SeriesIDTooLong:  "longer than 224 bytes, which leaves no room for a run's time; use a shorter one",
	NoRunLeft:        "it has no run left; check it against the zone's clock changes, and its start",
	EndsBeforeFirst:  "it is before the first run, at %[3]s; use a later time",
	EndsBeforeNext:   "it is before the next run, at %[3]s; use a later time",
}

// releasedTexts has the whole texts of the other reasons.
var releasedTexts = map[Reason]string{
	NoDueTime:     "no schedule header: add Delayer-In, such as 15m, or Delayer-At, such as 2027-03-04T15:00:00Z",
	HeaderUnknown: "unknown header %[1]q: remove it, or use the nearest known one, %[2]s",
	HeaderName:    "header name %[1]q: it cannot be passed on; use letters, digits, - and _",

	TargetTooLong:    "target %[1]q: it has %[2]s bytes; use at most 512",
	TargetNotLiteral: "target %[1]q: use one subject in UTF-8, with no wildcard, space or empty token, such as orders.timeout",
	TargetHasPrefix:  "target %[1]q: it begins with the prefix %[2]q; name the subject that the message should reach",
	TargetIsOwn:      "target %[1]q: it is one of delayer's own subjects; choose another",
	TargetReserved:   "target %[1]q: subjects that begin with $ or _ are reserved; choose another",
	TargetNotAllowed: "target %[1]q: --allow-targets leaves it out; add a pattern for it there, or choose another subject",

	IndexFull: "partition %[1]s has reached its --index-limit of %[2]s bytes, and takes no new message or hold; " +
		"raise that, then retry the dead letter",

	ProcessorKeptFailing: "%[2]s; it failed for %[1]s, so fix that, then retry the dead letter",
	TargetKeptRefusing:   "target %[1]q took no message for %[2]s (%[3]s); fix that, then retry the dead letter",

	ProcessorFailedInDoubt: "%[2]s; it failed for %[1]s, so fix that, then retry the dead letter",
	TargetRefusedInDoubt:   "target %[1]q took no message for %[2]s (%[3]s); fix that, then retry the dead letter",
}

var releasedSuggestions = headerSuggestions{
	known: []string{
		"In", "At", "Time-Zone", "Id", "If-Exists", "Tags", "Cancel", "Cancel-Tag", "Hold", "Move", "Expires",
		"Delivery", "Jitter", "Cron", "Missed", "Until", "Count",
	},
	synonyms: map[string]string{
		"delay": "In", "after": "In", "time": "At", "when": "At", "ttl": "Expires",
		"tz": "Time-Zone", "zone": "Time-Zone", "every": "Cron", "repeat": "Cron",
	},
}

// releasedCronBytes is how much of what was wrong with a cron expression went into the text.
const releasedCronBytes = 300

// ReleasedText returns the text that the first release gave the error, byte for byte. For an error that
// the first release did not store, it returns the current text.
func (e *Error) ReleasedText() string {
	reason, args := e.Reason()
	switch reason {
	case NoUnit:
		args[2] = e.grounds.args[2] // the number was not shortened
	case TargetHasPrefix:
		args[1] = e.grounds.args[1] // nor was the prefix
	case HeaderUnknown:
		args = slices.Concat(args, []string{releasedSuggestions.nearest(e.grounds.args[0])})
	case CronField, CronStep:
		args = slices.Concat(args, []string{e.grounds.libraryText})
	default:
	}

	if format, found := releasedTexts[reason]; found {
		return fill(format, args)
	}
	format, found := releasedCauses[reason]
	if !found {
		return e.Text
	}
	cause := fill(format, args)
	if e.Code == BadCron {
		cause = Line(cause, releasedCronBytes)
	}
	return fill("%[1]s %[2]q: ", args) + cause
}
