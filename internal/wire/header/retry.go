package header

import (
	"crypto/sha256"
	"fmt"
	"hash/crc32"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/level"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// Limits on a retry.
const (
	// maxDelays is the length of the longest list in Delayer-Retry.
	maxDelays = 32
	// maxAttempt is the highest number in Delayer-Attempt and Delayer-Max-Attempts.
	maxAttempt = 1_000_000_000
	// maxReasonBytes is how much ReasonText keeps.
	maxReasonBytes = 1024
)

// RetrySuffix begins what may be appended to a delivery's Nats-Msg-Id in a retry. The retry is then still
// recognized as one of that delivery.
const RetrySuffix = "+retry"

// ReasonText returns any text, such as an error's, as a value for Delayer-Reason.
func ReasonText(text string) string { return problem.Line(text, maxReasonBytes) }

// SeparateRetry adds a digest of a retry's subject to the Nats-Msg-Id of its delivery. Otherwise the log would take
// it for another consumer's retry, or for a source's copy of the delivery. It leaves any other message alone.
func SeparateRetry(h map[string][]string, subject string) {
	msgID := Get(h, MsgID)
	if msgID == "" || !Has(h, Retry) || !Has(h, Due) {
		return
	}
	digest := sha256.Sum256([]byte(subject))
	Remove(h, MsgID)
	h[MsgID] = []string{fmt.Sprintf("%s%s-%x", msgID, RetrySuffix, digest[:8])}
}

// Failure describes the delivery that a retry follows. Together with the subject and the ID, it tells a retry
// that is stored twice from the retries of two messages.
type Failure struct {
	// Attempt is the number of the attempt that failed, from 1.
	Attempt uint32
	// Digest is the [DigestOf] the delivery's Nats-Msg-Id, or zero if the retry did not give that.
	Digest uint32
	// Body is the [DigestOfBody] of the retry, or zero until admission has seen that.
	Body uint32
	// Due is the delivery's Delayer-Due in Unix nanoseconds, or zero if the retry did not give that.
	Due int64
}

// DigestOf returns the digest of a delivery's Nats-Msg-Id.
func DigestOf(msgID string) uint32 { return DigestOfBody([]byte(msgID)) }

// DigestOfBody returns the digest of a retry's body. It is never zero. It is stored, so it must not change.
func DigestOfBody(body []byte) uint32 { return max(crc32.ChecksumIEEE(body), 1) }

// The parts of a delivery's Nats-Msg-Id are a name, a sequence, a time in base 36, and perhaps a run. Some UUIDs have
// that form too.
var (
	deliveryForm = regexp.MustCompile(`.-[0-9]+-[0-9a-z]{12}(-[0-9a-z]+)?$`)
	uuidForm     = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)
)

// IdentifiesDelivery reports whether a Nats-Msg-Id is certainly a delivery's. A publisher's own may differ between
// two copies of a retry. Replays depend on the answer, so it must not change.
func IdentifiesDelivery(msgID string) bool {
	return deliveryForm.MatchString(msgID) && !uuidForm.MatchString(msgID)
}

// SameAs reports whether two retries follow the same delivery, as far as both of them say.
func (f Failure) SameAs(other Failure) bool {
	if f.Attempt != other.Attempt || f.Due != other.Due {
		return false
	}
	if f.Digest != 0 && other.Digest != 0 {
		return f.Digest == other.Digest
	}
	return f.Body == other.Body || f.Body == 0 || other.Body == 0
}

// Precedes reports whether another failure can be that of a later attempt of the same message.
func (f Failure) Precedes(other Failure) bool {
	return f.Attempt < other.Attempt && f.Due <= other.Due && f.Body == other.Body
}

// Delivery returns Due, Digest and Body as a text, which [ParseFailure] reads.
func (f Failure) Delivery() string {
	return strconv.FormatInt(f.Due, 36) + "-" + strconv.FormatUint(uint64(f.Digest), 36) +
		"-" + strconv.FormatUint(uint64(f.Body), 36)
}

// ParseFailure returns the failure of the given attempt. delivery is empty, or what [Failure.Delivery] returned.
func ParseFailure(attempt uint64, delivery string) (_ *Failure, ok bool) {
	failure := &Failure{Attempt: uint32(attempt)}
	ok = attempt >= 1 && attempt <= maxAttempt
	if delivery == "" {
		return failure, ok
	}
	dueText, digests, _ := strings.Cut(delivery, "-")
	digestText, bodyText, _ := strings.Cut(digests, "-")
	due, dueErr := strconv.ParseUint(dueText, 36, 63)
	digest, digestErr := strconv.ParseUint(digestText, 36, 32)
	body, bodyErr := strconv.ParseUint(bodyText, 36, 32)
	failure.Due = int64(due)
	failure.Digest = uint32(digest)
	failure.Body = uint32(body)
	return failure, ok && dueErr == nil && digestErr == nil && bodyErr == nil
}

// Exhausted returns the reason that a retry becomes a dead letter, or nil if the command is no retry or has an
// attempt left. It is no mistake of the publisher's, so Parse does not return it.
func (c *Command) Exhausted() *problem.Error {
	if c.RetryOf == nil || c.MaxAttempts == 0 || c.RetryOf.Attempt < c.MaxAttempts {
		return nil
	}
	return problem.Refuse(problem.AttemptsExhausted, problem.NoAttemptLeft,
		fmt.Sprint(c.RetryOf.Attempt), fmt.Sprint(c.MaxAttempts))
}

// readRetry reads Delayer-Retry and the headers that go with it, and sets the due time.
func (p *parser) readRetry(c *Command, h map[string][]string) {
	for _, name := range [...]string{In, At, Cron, Move, MaxWait, Import} {
		if p.has(name) {
			p.fail(problem.Conflict, name, p.single(name), problem.NotWithRetry)
		}
	}
	if id := p.single(ID); strings.HasPrefix(id, "#") {
		c.ID = p.defaultID(id)
	}
	c.Beside = !p.has(IfExists)
	c.MaxAttempts = p.attemptNumber(MaxAttempts)
	c.RetryOf = &Failure{Attempt: max(p.attemptNumber(Attempt), 1), Due: p.failedDue()}
	msgID, _, _ := strings.Cut(Get(h, MsgID), RetrySuffix)
	if msgID = Trim(msgID); c.RetryOf.Due != 0 && IdentifiesDelivery(msgID) {
		c.RetryOf.Digest = DigestOf(msgID)
	}

	value := p.single(Retry)
	delay, spread, err := retryDelay(p.level, value, c.RetryOf.Attempt)
	if err != nil {
		p.failWith(problem.BadDuration, Retry, value, err)
	}
	c.Due = p.times.now.Add(delay)
	c.Jitter += spread
}

// checkNoRetry refuses the headers that need Delayer-Retry. A delivery that is published again may have
// Delayer-Attempt, which then means nothing.
func (p *parser) checkNoRetry() {
	for _, name := range [...]string{Attempt, MaxAttempts, Reason} {
		isCopied := name == Attempt && p.has(Due)
		if p.has(name) && !isCopied {
			p.fail(problem.Conflict, name, p.single(name), problem.NeedsRetry)
		}
	}
}

// defaultID returns the default ID that a retry keeps.
func (p *parser) defaultID(id string) string {
	seq, _ := strconv.ParseUint(id[1:], 10, 64)
	if seq == 0 || id[1:] != strconv.FormatUint(seq, 10) {
		p.fail(problem.BadID, ID, id, problem.NotDefaultID)
		return ""
	}
	return id
}

// attemptNumber returns zero if the header is missing or bad.
func (p *parser) attemptNumber(name string) uint32 {
	if !p.has(name) {
		return 0
	}
	value := p.single(name)
	number, err := parseCountAt(p.level, value)
	if err != nil || number < 1 || number > maxAttempt {
		p.fail(problem.BadValue, name, value, problem.NotAttempt)
		return 0
	}
	return uint32(number)
}

// failedDue reads Delayer-Due. It takes only RFC 3339, so the result never depends on a time zone database.
func (p *parser) failedDue() int64 {
	if !p.has(Due) {
		return 0
	}
	value := p.single(Due)
	due, err := time.Parse(time.RFC3339Nano, value)
	if err != nil || due.Before(earliestTime) || due.Year() > 2250 {
		p.fail(problem.BadTime, Due, value, problem.NotDue)
		return 0
	}
	return due.UnixNano()
}

// retryDelay returns the delay after the attempt that failed. Jitter adds up to spread to it.
func retryDelay(inForce level.Level, value string, failed uint32) (delay, spread time.Duration, _ error) {
	if first, last, isRange := strings.Cut(value, ".."); isRange {
		return delayInRange(inForce, first, last, failed)
	}
	if strings.Count(value, ",") >= maxDelays {
		return 0, 0, problem.Because(problem.TooManyDelays)
	}
	// Every value is read, so that a mistake shows at the first retry.
	for i, text := range strings.Split(value, ",") {
		d, err := parseDurationAt(inForce, Trim(text))
		if err != nil {
			return 0, 0, err
		}
		if lacksCommas(inForce, text) {
			return 0, 0, problem.Because(problem.NoCommas)
		}
		if uint32(i) < failed {
			delay = d
		}
	}
	return delay, 0, nil
}

// lacksCommas reports whether a duration, such as "1s 10s", is rather a list. The parts of one duration get smaller.
func lacksCommas(inForce level.Level, text string) bool {
	var last time.Duration
	for part := range strings.FieldsSeq(text) {
		d, err := parseDurationAt(inForce, part)
		if err != nil {
			return false
		}
		if last > 0 && d >= last {
			return true
		}
		last = d
	}
	return false
}

// delayInRange doubles the first delay for each attempt. Jitter adds up to a quarter, or near the end of the
// range takes off up to a fifth, so no delay lies outside the range.
func delayInRange(inForce level.Level, firstText, lastText string, failed uint32) (delay, spread time.Duration, _ error) {
	// The third dot of 1s...1h would make its end a tenth of an hour.
	if strings.HasPrefix(lastText, ".") || strings.Contains(firstText+lastText, ",") {
		return 0, 0, problem.Because(problem.NotRange)
	}
	first, err := parseDurationAt(inForce, Trim(firstText))
	if err != nil {
		return 0, 0, err
	}
	last, err := parseDurationAt(inForce, Trim(lastText))
	if err != nil {
		return 0, 0, err
	}
	if first == 0 || last < first {
		return 0, 0, problem.Because(problem.NotRange)
	}

	longest := max(first, last-last/5)
	delay = first
	for attempt := uint32(1); attempt < failed && delay < longest; attempt++ {
		delay = min(2*delay, longest)
	}
	return delay, min(delay/4, last-delay), nil
}
