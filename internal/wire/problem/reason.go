package problem

import "slices"

// Reason identifies an explanation, so that a refusal can be stored without its text. The text is made
// from the reason and its arguments when it is shown, and may be reworded at any time.
//
// The numbers are stored. The arguments count toward the limits of the index and of the history, so
// every version must give the same entry the same arguments. They hold values from the log, and no
// words of ours or of a library's.
type Reason uint16

// Verbatim is the reason whose only argument is the whole text.
const Verbatim Reason = 0

// These reasons are about one value. Their first two arguments are the name of the header and the
// value. The comments list any further arguments.
const (
	GivenTwice    Reason = 1 // the other value
	InWithAt      Reason = 2 // the value of Delayer-At
	NeedsCancel   Reason = 3
	NeedsCron     Reason = 4
	MoveNeedsTime Reason = 5
	NotWithMove   Reason = 6
	NotIfExists   Reason = 7
	NotDelivery   Reason = 8
	NotMissed     Reason = 9
	NotCount      Reason = 10
	OnlyForImport Reason = 11
	ExpiresAtOnce Reason = 12
	ValueTooLong  Reason = 13

	EmptyID     Reason = 14
	EmptyTag    Reason = 15
	NameTooLong Reason = 16
	NameNotText Reason = 17
	TooManyTags Reason = 18

	NotDuration      Reason = 19
	NegativeDuration Reason = 20
	NoUnit           Reason = 21 // the number
	CalendarUnit     Reason = 22
	DurationTooLong  Reason = 23

	NotTime          Reason = 24
	NoSuchTime       Reason = 25
	AmbiguousDate    Reason = 26
	ZoneAbbreviation Reason = 27
	NoOffset         Reason = 28
	TimeTooEarly     Reason = 29
	TimeTooFar       Reason = 30
	TimeRepeats      Reason = 31 // the zone, and the offsets before and after its clocks change
	TimeSkipped      Reason = 32 // the zone
	UnknownZone      Reason = 33
	NoSummerTime     Reason = 34

	CronTooLong      Reason = 35
	CronShorthand    Reason = 36
	CronHasZone      Reason = 37
	CronFieldCount   Reason = 38 // the number of fields
	CronField        Reason = 39 // the field's position, counted from 0 for the second, and its text
	CronStep         Reason = 40 // the same
	CronNeverRuns    Reason = 41
	IntervalTooShort Reason = 42
	SeriesNeedsID    Reason = 43
	SeriesIDTooLong  Reason = 44
	NoRunLeft        Reason = 45
	EndsBeforeFirst  Reason = 46 // the time of the run
	EndsBeforeNext   Reason = 47 // the time of the run
)

// The comments list all the arguments of these reasons.
const (
	NoDueTime     Reason = 48
	HeaderUnknown Reason = 49 // the name
	HeaderName    Reason = 50 // the name

	TargetTooLong    Reason = 51 // the target, and its length
	TargetNotLiteral Reason = 52 // the target
	TargetHasPrefix  Reason = 53 // the target, and the prefix
	TargetIsOwn      Reason = 54 // the target
	TargetReserved   Reason = 55 // the target
	TargetNotAllowed Reason = 56 // the target

	IndexFull     Reason = 57 // the partition, and its limit in bytes
	RunNotSkipped Reason = 58
	TooManyPauses Reason = 59 // the limit

	ProcessorKeptFailing Reason = 60 // --retry-for, and the text of the last failure in the log
	TargetKeptRefusing   Reason = 61 // the target, --retry-for, and the text of the last refusal in the log
	// These two take the place of the two above, with the same arguments, if the message may have been sent.
	ProcessorFailedInDoubt Reason = 62
	TargetRefusedInDoubt   Reason = 63

	HoldNotImported Reason = 64

	// The first argument of each of these is a source, as STREAM:FILTER.
	CancelLacksID    Reason = 65 // the header
	BodyNotJSON      Reason = 66 // the field
	FieldMissing     Reason = 67 // the field
	FieldNotID       Reason = 68 // the field
	CameBack         Reason = 69
	SourceLacksDelay Reason = 70

	LeftInSource Reason = 71 // the stream, the message's sequence, and its size
)

// These reasons are about Delayer-Max-Wait and the headers for the target. All but the last are about one value.
const (
	NoWait          Reason = 72
	MaxWaitWithCron Reason = 73
	MaxWaitNeedsID  Reason = 74
	NotRollup       Reason = 75
	NotTTL          Reason = 76
	NotIncrement    Reason = 77
	NotForTarget    Reason = 78 // the name
)

// These reasons are about a cron expression that is written for another scheduler. After the name and the
// value come what to give as the zone, the start, the end, the count and the expression. Each may be empty.
const (
	CronAWS        Reason = 79
	CronQuartzDays Reason = 80
	CronYear       Reason = 81
	CronHash       Reason = 82
	CronRRule      Reason = 83
	CronSystemd    Reason = 84
	CronTimeOfDay  Reason = 85
	CronCommand    Reason = 86
	CronZoneInside Reason = 87
	CronLongStep   Reason = 88
	CronNearly     Reason = 89
	CronOneTime    Reason = 90
)

// These reasons are about one value: a duration, a time, a zone or a number.
const (
	AmbiguousClock  Reason = 91
	TimeOrDelay     Reason = 92
	WrongWeekday    Reason = 93
	OffsetNotOfZone Reason = 94 // the zone, and its offset at that time
	UnusableSuffix  Reason = 95
	ZoneDisplayName Reason = 96
	NotWhole        Reason = 97
)

// These reasons are about retries. All but the last two are about one value.
const (
	NotWithRetry   Reason = 98
	NeedsRetry     Reason = 99
	NotAttempt     Reason = 100
	NotDefaultID   Reason = 101
	NotDue         Reason = 102
	NotRange       Reason = 103
	TooManyDelays  Reason = 104
	NoAttemptLeft  Reason = 105 // the attempt that failed, and the limit
	TooManyRetries Reason = 106 // the ID, and the limit
	NoCommas       Reason = 107
)

// maxValueBytes is how much of a value is kept and shown. What a refusal weighs depends on it, so it
// must not change.
const maxValueBytes = 80

// endInRecordedText lists the reasons whose last argument is a text from a record.
var endInRecordedText = []Reason{
	Verbatim, ProcessorKeptFailing, TargetKeptRefusing, ProcessorFailedInDoubt, TargetRefusedInDoubt,
}

// Keep returns the arguments as they are stored and shown, with long values shortened. A text that is
// quoted from a record stays whole, since its writer has limited it. So does a cron expression to use.
func (r Reason) Keep(args []string) []string {
	kept := make([]string, len(args))
	for i, arg := range args {
		kept[i] = Clip(arg, maxValueBytes)
	}
	if last := len(args) - 1; last >= 0 && (slices.Contains(endInRecordedText, r) || r.translatesCron()) {
		kept[last] = args[last]
	}
	return kept
}
