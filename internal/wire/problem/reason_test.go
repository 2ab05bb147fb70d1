package problem

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
)

// reasonsInOrder lists every reason at the position of its number. Add a new reason at the end.
var reasonsInOrder = []Reason{
	Verbatim, GivenTwice, InWithAt, NeedsCancel, NeedsCron, MoveNeedsTime, NotWithMove, NotIfExists, NotDelivery,
	NotMissed, NotCount, OnlyForImport, ExpiresAtOnce, ValueTooLong, EmptyID, EmptyTag, NameTooLong, NameNotText,
	TooManyTags, NotDuration, NegativeDuration, NoUnit, CalendarUnit, DurationTooLong, NotTime, NoSuchTime,
	AmbiguousDate, ZoneAbbreviation, NoOffset, TimeTooEarly, TimeTooFar, TimeRepeats, TimeSkipped, UnknownZone,
	NoSummerTime, CronTooLong, CronShorthand, CronHasZone, CronFieldCount, CronField, CronStep, CronNeverRuns,
	IntervalTooShort, SeriesNeedsID, SeriesIDTooLong, NoRunLeft, EndsBeforeFirst, EndsBeforeNext, NoDueTime,
	HeaderUnknown, HeaderName, TargetTooLong, TargetNotLiteral, TargetHasPrefix, TargetIsOwn, TargetReserved,
	TargetNotAllowed, IndexFull, RunNotSkipped, TooManyPauses, ProcessorKeptFailing, TargetKeptRefusing,
	ProcessorFailedInDoubt, TargetRefusedInDoubt, HoldNotImported, CancelLacksID, BodyNotJSON, FieldMissing, FieldNotID,
	CameBack, SourceLacksDelay, LeftInSource,
	NoWait, MaxWaitWithCron, MaxWaitNeedsID, NotRollup, NotTTL, NotIncrement, NotForTarget,
	CronAWS, CronQuartzDays, CronYear, CronHash, CronRRule, CronSystemd, CronTimeOfDay, CronCommand,
	CronZoneInside, CronLongStep, CronNearly, CronOneTime,
	AmbiguousClock, TimeOrDelay, WrongWeekday, OffsetNotOfZone, UnusableSuffix, ZoneDisplayName, NotWhole,
	NotWithRetry, NeedsRetry, NotAttempt, NotDefaultID, NotDue, NotRange, TooManyDelays, NoAttemptLeft, TooManyRetries,
	NoCommas,
}

func TestEveryReasonKeepsItsNumberAndHasAText(t *testing.T) {
	for number, reason := range reasonsInOrder {
		if int(reason) != number {
			t.Errorf("the reason that is stored as %d now has the number %d", number, reason)
		}
	}
	if withText := slices.Sorted(maps.Keys(texts)); !slices.Equal(withText, reasonsInOrder[1:]) {
		t.Errorf("the reasons with a text are %v, want %v", withText, reasonsInOrder[1:])
	}
}

func TestTheReleasedTextsAreFrozen(t *testing.T) {
	const want = "7b117466b3c6aed9c856f67e634f69f434202cfa8313ecf14f14d2f5ddc152f8"
	frozen := fmt.Sprint(releasedCauses, releasedTexts, releasedSuggestions, releasedCronBytes, maxValueBytes, maxWordBytes)
	if got := fmt.Sprintf("%x", sha256.Sum256([]byte(frozen))); got != want {
		t.Errorf("the digest of released.go's tables is %s. Undo the change, and reword texts.go instead", got)
	}
}

func TestAReasonFromALaterVersionStillGivesAText(t *testing.T) {
	got := Reason(900).Explain([]string{"Delayer-New", "a\nb"})
	for _, want := range []string{"reason number 900", `"Delayer-New" "a\nb"`, "upgrade"} {
		if !strings.Contains(got, want) {
			t.Errorf("%q lacks %q", got, want)
		}
	}
}

func TestEveryReasonReadsWellWithAnyNumberOfArguments(t *testing.T) {
	for _, reason := range reasonsInOrder {
		for count := range 7 {
			if text := reason.Explain(slices.Repeat([]string{"1"}, count)); strings.Contains(text, "%") {
				t.Errorf("reason %d with %d arguments gives %q", reason, count, text)
			}
		}
	}
}

func TestOnlyATextFromARecordIsKeptWhole(t *testing.T) {
	long := strings.Repeat("x", 200)
	_, args := Refuse(Undeliverable, TargetKeptRefusing, long, "1h", long).Reason()
	if want := []string{long[:80] + "...", "1h", long}; !slices.Equal(args, want) {
		t.Errorf("the arguments are %q", args)
	}
}

func TestOtherNamesForHeadersLeaveTheValuesAlone(t *testing.T) {
	refusal := RefuseValue(Conflict, "Delayer-In", "Delayer-In", Because(InWithAt, "Delayer-At"))
	got := refusal.TextWith(strings.NewReplacer("Delayer-In", "in", "Delayer-At", "at"))
	if want := `in "Delayer-In": at "Delayer-At" also`; !strings.HasPrefix(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
