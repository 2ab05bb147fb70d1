package problem

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// ofValue begins the text of each reason that is about one value.
const ofValue = "%[1]s %[2]q: "

const (
	ofTarget   = "target %[1]q: "
	cronFields = "write the minute, hour, day, month and weekday, as in 0 9 * * mon-fri"
	inDoubt    = "an earlier attempt may have reached the target, so look there before you retry the dead letter"
)

// texts has the wording of each reason, as a format for its arguments. A text says what is wrong, names
// the value, and gives the fix. Nothing that is stored depends on these texts.
var texts = map[Reason]string{
	GivenTwice:    ofValue + "the header is repeated with the different value %[3]q; give it once",
	InWithAt:      ofValue + "Delayer-At %[3]q also gives a due time; keep one of the two",
	NeedsCancel:   ofValue + "a hold only goes with a cancel; add Delayer-Cancel or Delayer-Cancel-Tag, or remove the hold",
	NeedsCron:     ofValue + "this applies only to a series; add Delayer-Cron, or remove %[1]s",
	MoveNeedsTime: ofValue + "the move has no new due time; add Delayer-In or Delayer-At",
	NotWithMove: ofValue + "a move changes only the due time; remove %[1]s, " +
		"or replace the message by publishing its ID again without Delayer-Move",
	NotIfExists:   ofValue + "the value is unknown; use replace or keep",
	NotDelivery:   ofValue + "the value is unknown; use auto, stream, core or reply",
	NotMissed:     ofValue + "the value is unknown; use once, skip or all",
	NotCount:      ofValue + "this is not a number of runs; use a whole number of 1 or more, such as 10",
	OnlyForImport: ofValue + `only "delayer import" may set this header; remove it`,
	ExpiresAtOnce: ofValue + "the message would expire as soon as it is due; use a duration above zero, or remove %[1]s",
	ValueTooLong:  ofValue + "the value is longer than 128 bytes; write a short one, such as 90s or 2027-03-04T15:00:00Z",

	NoWait:          ofValue + "the message could never wait; use a duration above zero, or remove %[1]s",
	MaxWaitWithCron: ofValue + "replacing a series does not put off its runs; remove %[1]s or Delayer-Cron",
	MaxWaitNeedsID:  ofValue + "only a message with an ID can be replaced; add Delayer-Id, or remove %[1]s",

	NotRollup:    ofValue + "a delivery may roll up only its own subject; use sub",
	NotTTL:       ofValue + "this is not a time to live; use a duration of 1s or more, such as 1h, or never",
	NotIncrement: ofValue + "this is not an amount to add to a counter; use a whole number, such as +1 or -5",
	NotForTarget: "unknown header %[1]q: of JetStream's headers, only Nats-Rollup, Nats-TTL and Nats-Incr can be set " +
		"on a delivery, and your own headers need no prefix%[2]s",

	NotWithRetry: ofValue + "a retry is due when Delayer-Retry says; remove one of the two",
	NeedsRetry:   ofValue + "this is only for a retry; add Delayer-Retry, such as 1s..1h, or remove %[1]s",
	NotAttempt:   ofValue + "this is not the number of an attempt; use a whole number from 1 to 1000000000",
	NotDefaultID: ofValue + "an ID that begins with # must be a default ID, such as #18; copy it from the delivery",
	NotDue:       ofValue + "this is not a time like 2027-03-04T15:00:00Z; copy it from the delivery, or remove it",
	NotRange: ofValue + "this is not a range of delays; " +
		"write a delay above zero, two dots and a delay that is no shorter, as in 1s..1h",
	TooManyDelays: ofValue + "the list has more than 32 delays; shorten it, since its last delay repeats",
	NoCommas:      ofValue + "these delays would be added up; separate them with commas, as in 1s,10s,5m",
	NoAttemptLeft: "attempt %[1]s failed, and Delayer-Max-Attempts allows %[2]s; " +
		"fix the cause, which the dead letter's Delayer-Reason may give, then retry the dead letter",
	TooManyRetries: "%[2]s retries with the ID %[1]q are pending already, which is the limit; " +
		"give different messages different IDs, then retry the dead letter",

	EmptyID:     ofValue + "the ID is empty; give an ID, such as order-42",
	EmptyTag:    ofValue + "the tag is empty; name the tag to cancel",
	NameTooLong: ofValue + "the value is longer than 256 bytes; shorten it, or use a hash of it",
	NameNotText: ofValue + "the value has a line break or is not valid UTF-8; use UTF-8 text on one line",
	TooManyTags: ofValue + "the message has more than 8 tags; remove some",

	NotDuration:      ofValue + "this is not a duration; write one like 90s, 1h30m, 2d or PT15M",
	NegativeDuration: ofValue + "the duration is negative, or has a negative part; use a positive duration, or 0s for now",
	NoUnit:           ofValue + "the number has no unit; add one, as in %[3]ss or %[3]sms",
	CalendarUnit:     ofValue + "months and years have no fixed length; use days, as in 30d",
	DurationTooLong:  ofValue + "the duration is longer than 100 years; use a shorter one",

	NotTime:       ofValue + "this is not a time; write one like 2027-03-04T15:00:00Z, or give Unix seconds",
	NoSuchTime:    ofValue + "there is no such date or time; check each number, and that the order is year, month, day",
	AmbiguousDate: ofValue + "the order of day and month is unclear; write the year first, as in 2027-03-04T15:00:00Z",
	ZoneAbbreviation: ofValue + "a time zone's abbreviation can mean several offsets; " +
		"replace it with an offset such as +01:00, or name a zone that uses it at that time, such as [Europe/Paris]",
	NoOffset: ofValue + "the time has no offset from UTC; add Z or an offset such as +01:00, " +
		"or name a time zone with Delayer-Time-Zone or --zone",
	TimeTooEarly: ofValue + "the time is before the year 2000, so it was probably never set, or has the wrong unit; " +
		"give the real time, or use Delayer-In: 0s to deliver at once",
	TimeTooFar: ofValue + "the time is more than 100 years ahead; " +
		"check the year, or give a Unix time in seconds or milliseconds",
	TimeRepeats: ofValue + "the clocks in %[3]s go back, and show that time twice; add the offset, %[4]s or %[5]s",
	TimeSkipped: ofValue + "the clocks in %[3]s go forward, and skip that time; choose another time, or add an offset",
	UnknownZone: ofValue + "unknown time zone; use an IANA name, such as Europe/Paris or UTC",
	NoSummerTime: ofValue + "this abbreviation would ignore daylight saving time; " +
		"name a place, such as America/New_York or America/Denver",

	AmbiguousClock: ofValue + "this could be hours and minutes, or minutes and seconds; " +
		"write all three, as in 0:15:00, or use units, as in 15m",
	TimeOrDelay:  ofValue + "this could be a time of day or a delay; add the date, or write the delay with units, as in 15m",
	WrongWeekday: ofValue + "that date does not fall on that weekday; correct one of them",
	OffsetNotOfZone: ofValue + "the offset contradicts the zone, since %[3]s has %[4]s at that time; " +
		"correct the offset, or give only one of the two",
	UnusableSuffix: ofValue + "a suffix in brackets is empty, names a second zone, or is unknown and marked with ! as critical; " +
		"remove it",
	ZoneDisplayName: ofValue + "this is a name for Windows or for display; an IANA name is needed, such as Europe/Paris " +
		"(in .NET, TimeZoneInfo.TryConvertWindowsIdToIanaId gives it)",
	NotWhole: ofValue + "this is not a whole number; write one like 1000, with no point or comma",

	CronTooLong: ofValue + "the expression is longer than 256 bytes; shorten it with ranges and steps, such as 9-17 or */5",
	CronShorthand: ofValue + "there is no such shorthand; " +
		"use @minutely, @hourly, @daily, @weekly, @monthly, @yearly, or @every with a duration",
	CronHasZone:    ofValue + "the expression cannot set a time zone; name the zone with Delayer-Time-Zone or --zone",
	CronFieldCount: ofValue + "the expression needs 5 fields (6 with seconds first), but has %[3]s; " + cronFields,
	CronField:      ofValue + "%[4]q is not a valid %[5]s; use %[6]s",
	CronStep: ofValue + "the step in the %[5]s field %[4]q is not valid; " +
		"use a step of 1 or more that is smaller than its range, or @every with a duration",
	CronNeverRuns:    ofValue + "the series can never run, because those months have no such day; change the day or the month",
	IntervalTooShort: ofValue + "the interval is too short; use 10ms or more",
	SeriesNeedsID:    ofValue + "a series needs an ID, so that it can be replaced or cancelled; add Delayer-Id",
	SeriesIDTooLong: ofValue + "the ID of a series may have at most 224 bytes, because each run adds its time to it; " +
		"use a shorter ID",
	NoRunLeft: ofValue + "the series would never run; " +
		"check its start, and that its times are not all skipped when the zone's clocks go forward",
	EndsBeforeFirst: ofValue + "the series would end before the first run, which is at %[3]s; use a later time",
	EndsBeforeNext:  ofValue + "the series would end before the next run, which is at %[3]s; use a later time",

	// Reason.format adds what to write instead.
	CronAWS: ofValue + "AWS begins with the minute and ends with the year, but six fields here begin with the second " +
		"(if you mean that, replace the ? with *)",
	CronQuartzDays: ofValue + "Quartz and AWS count the weekdays from 1 for Sunday to 7 or L for Saturday, " +
		"but here Sunday is 0 or 7",
	CronYear:       ofValue + "an expression has no field for the year",
	CronHash:       ofValue + "the H of Jenkins is not read here, where Delayer-Jitter spreads the runs",
	CronRRule:      ofValue + "this is an RRULE, not a cron expression",
	CronSystemd:    ofValue + "this is a calendar event of systemd, not a cron expression",
	CronTimeOfDay:  ofValue + "this looks like a time of day (an interval needs @every in front)",
	CronCommand:    ofValue + "a command or a comment follows the schedule, as in a crontab",
	CronZoneInside: ofValue + "the expression cannot set a time zone",
	CronLongStep: ofValue + "the step is longer than its field's range, so it needs an interval, " +
		"whose first run Delayer-At can set",
	CronNearly:  ofValue + "this is not how a schedule is spelled",
	CronOneTime: ofValue + "this is a single time; give the time in Delayer-At, and remove %[1]s",

	NoDueTime:     "the message has no due time; add Delayer-In, such as 15m, or Delayer-At, such as 2027-03-04T15:00:00Z",
	HeaderUnknown: "unknown header %[1]q: correct its name or remove it%[2]s",
	HeaderName:    "header name %[1]q: NATS clients cannot publish this name; use only letters, digits, - and _",

	TargetTooLong: ofTarget + "the subject has %[2]s bytes; use at most 512",
	TargetNotLiteral: ofTarget + "this is not a subject to publish to; " +
		"use one subject in UTF-8, with no wildcard, space or empty token, such as orders.timeout",
	TargetHasPrefix: ofTarget + "the subject begins with the prefix %[2]q, so the message would be scheduled again; " +
		"name the subject that it should reach",
	TargetIsOwn:      ofTarget + "this is one of delayer's own subjects; choose another subject",
	TargetReserved:   ofTarget + "subjects that begin with $ or _ are reserved; choose another subject",
	TargetNotAllowed: ofTarget + "--allow-targets does not allow this subject; add a pattern for it, or choose another subject",

	IndexFull: "partition %[1]s has reached its --index-limit of %[2]s bytes, so it takes no new message or hold; " +
		"raise the limit, then retry the dead letter",
	RunNotSkipped: "the run was not skipped, because its partition has reached its --index-limit; " +
		"raise the limit, then cancel the run again",
	HoldNotImported: "a hold was not imported, because its partition has reached its --index-limit; " +
		"raise the limit, then import again",
	TooManyPauses: "%[1]s patterns are paused already, which is the limit; " +
		"resume some of them, and pause one wider pattern instead",

	CancelLacksID: "a message of the source %[1]s is to cancel, but has no header %[2]s with an ID of 1 to 256 bytes, " +
		"so nothing was cancelled; check the source's id-header or id-field",
	BodyNotJSON: "a message of the source %[1]s has no JSON body to take the ID from; " +
		"narrow the source's filter, or use id-header in place of id-field=%[2]s",
	FieldMissing: "a message of the source %[1]s has no field %[2]q to take the ID from; " +
		"check the source's id-field, and its letter case",
	FieldNotID: "in a message of the source %[1]s, the field %[2]q is no ID; " +
		"it must be a whole number, or one line of text that has 1 to 256 bytes",
	SourceLacksDelay: "a message of the source %[1]s has no due time; give the source a delay, such as delay=15m, " +
		"or the option cancel",
	CameBack: "it is a delivery that has come back to the source %[1]s a second time, and would loop for ever; " +
		"change the route, mapping or republish that leads into that filter",
	LeftInSource: "message %[2]s of stream %[1]s has %[3]s bytes, which is too large for the log, so its body was left " +
		`there; read it with "nats stream get %[1]s %[2]s", and schedule a smaller message`,

	ProcessorKeptFailing: "%[2]s; it failed for %[1]s, which is all that --retry-for allows; " +
		"fix the cause, then retry the dead letter",
	TargetKeptRefusing:     "target %[1]q took no message for %[2]s (%[3]s); fix the target, then retry the dead letter",
	ProcessorFailedInDoubt: "%[2]s; it failed for %[1]s, which is all that --retry-for allows; " + inDoubt,
	TargetRefusedInDoubt:   "target %[1]q confirmed no message for %[2]s (%[3]s); " + inDoubt,
}

// Explain returns the text of a reason with the arguments that [Reason.Keep] returned. A later version
// may have stored a reason that this version does not know. The text then lists the arguments.
func (r Reason) Explain(args []string) string { return r.explainWith(r.format(args), args) }

// explainWith is Explain with another format.
func (r Reason) explainWith(format string, args []string) string {
	if r == Verbatim {
		return strings.Join(args, " ")
	}
	shown := slices.Concat(args, r.hints(args))
	if format == "" || len(shown) < argumentsOf(format) {
		return r.explainUnknown(args)
	}
	return fill(format, shown)
}

func (r Reason) explainUnknown(args []string) string {
	text := fmt.Sprintf("a newer version of delayer gave reason number %d", r)
	if len(args) > 0 {
		text += fmt.Sprintf(" with the details %q", args)
	}
	return text + "; look up the error code in the manual, or upgrade to see the whole text"
}

// argumentsOf returns the highest number of an argument that a format uses.
func argumentsOf(format string) int {
	for n := 9; n > 0; n-- {
		if strings.Contains(format, "%["+strconv.Itoa(n)+"]") {
			return n
		}
	}
	return 0
}

// fill is fmt.Sprintf for a format that numbers its arguments, and need not use them all.
func fill(format string, args []string) string {
	if !strings.Contains(format, "%[") {
		return format
	}
	values := make([]any, len(args))
	for i, arg := range args {
		values[i] = arg
	}
	return fmt.Sprintf(format, values...)
}
