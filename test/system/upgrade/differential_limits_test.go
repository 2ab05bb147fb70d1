package upgrade

import (
	"bufio"
	"fmt"
	"net"
	"strings"
	"unicode/utf8"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/test/internal/rig"
)

// What the released version counts toward its limits, in bytes. A refused message also counts its error
// code and its text.
const (
	rowBytes        = 112 // plus the ID
	tagBytes        = 32  // plus the tag
	subjectBytes    = 208 // plus the subject; the dead letters share an empty subject
	finalStateBytes = 32  // plus the subject and the ID
	historyBytes    = (96 << 20) / logPartitions
	longestID       = 256
)

// badMessage is a message that the released version refuses.
type badMessage struct {
	// stem begins the target, if it is the target that is bad.
	stem    string
	headers []string
	// raw is a header that nats.go refuses to publish.
	raw string
}

func badHeaders(headers ...string) badMessage { return badMessage{headers: headers} }

func badCron(expression string, more ...string) badMessage {
	return badHeaders(append(more, "Delayer-Id:bad", "Delayer-Cron:"+expression)...)
}

func badTarget(stem string) badMessage { return badMessage{stem: stem, headers: []string{inHour}} }

// badMessages has a message for each reason that admission can give, except the index limit and a
// series with no run left before the year 2200.
var badMessages = []badMessage{
	badHeaders("Mine:1"),
	badHeaders(inHour, "delayer-in:2h"),
	badHeaders(inHour, "Delayer-At:1804161600"),
	badHeaders(inHour, "Delayer-Hold:1m"),
	badHeaders(inHour, "Delayer-Count:3"),
	badHeaders("Delayer-Move:nothing"),
	badHeaders(inHour, "Delayer-Move:nothing", "Delayer-Expires:1h"),
	badHeaders(inHour, "Delayer-If-Exists:skip"),
	badHeaders(inHour, "Delayer-Delivery:fast"),
	badHeaders(inHour, "Delayer-Delivery:reply"),
	badHeaders(inHour, "Delayer-Import:yes"),
	badHeaders(inHour, "Delayer-Expires:0s"),
	badHeaders(inHour, "Delayer-Id:"),
	badHeaders("Delayer-Cancel-Tag:,"),
	badHeaders(inHour, "Delayer-Id:"+strings.Repeat("é", 129)),
	badHeaders(inHour, "Delayer-Id:a\xffb"),
	badHeaders(inHour, "Delayer-Tags:1,2,3,4,5,6,7,8,9"),
	badHeaders(inHour, "Delayer-Expire:1s"),
	badHeaders(inHour, "Delayer-Schedule:1s"),
	badHeaders("Delayer-Delay:1s"),
	{raw: "a(b): c"},

	badHeaders("Delayer-In:" + strings.Repeat("1", 129)),
	badHeaders("Delayer-In:soon"),
	badHeaders("Delayer-In:-5s"),
	badHeaders("Delayer-In:" + strings.Repeat("9", 100)),
	badHeaders("Delayer-In:2 years"),
	badHeaders("Delayer-In:36600d"),
	badHeaders("Delayer-At:\"tomorrow\"\x1b"),
	badHeaders("Delayer-At:2027-02-30T00:00:00Z"),
	badHeaders("Delayer-At:03/04/2027"),
	badHeaders("Delayer-At:2027-03-04 15:00 CET"),
	badHeaders("Delayer-At:2027-03-04 15:00"),
	badHeaders("Delayer-At:0"),
	badHeaders("Delayer-At:9999-01-01T00:00:00Z"),
	badHeaders("Delayer-At:2024-11-03 01:30[America/New_York]"),
	badHeaders("Delayer-At:2024-03-10 02:30[America/New_York]"),
	badHeaders(inHour, "Delayer-Time-Zone:Mars/Olympus"),
	badHeaders(inHour, "Delayer-Time-Zone:EST"),

	badCron(strings.Repeat("1", 257)),
	badCron("@often"),
	badCron("TZ=UTC 0 9 * * *"),
	badCron("0 9 * *"),
	badCron("60 * * * *"),
	badCron("0 0 * smarch *"),
	badCron("0 0 * * " + strings.Repeat("x", 240)),
	badCron("*/90 * * * *"),
	badCron("0 0 30 2 *"),
	badCron("0 0 15W * *"),
	badCron("0 0 * * 5L"),
	badCron("rate(5 minutes)"),
	badCron("@every 1ms"),
	badCron("@daily", "Delayer-Missed:some"),
	badCron("@daily", "Delayer-Count:0"),
	badCron("@daily", "Delayer-Until:2020-01-01T00:00:00Z"),
	badCron("@daily", "Delayer-Until:2020-01-01T00:00:00Z", "Delayer-At:1804204800",
		"Delayer-Import:9000000000000000000 1804204800000000000"),
	badHeaders("Delayer-Cron:@daily"),
	badHeaders("Delayer-Cron:@daily", "Delayer-Id:"+strings.Repeat("x", 225)),

	badTarget(strings.Repeat("x", 513)),
	badTarget("orders.\xff"),
	badTarget("delay.again"),
	badTarget("delayer.api.x"),
	badTarget("$JS.x"),
	badTarget("$KV.mine.x"),
}

// kept returns the ID and the tags that the refused message keeps.
func (b badMessage) kept() (id string, tags []string) {
	h := rig.Msg("", "", b.headers...).Header
	if given := h.Get("Delayer-Id"); len(given) <= longestID && utf8.ValidString(given) {
		id = given
	}
	return id, strings.FieldsFunc(h.Get("Delayer-Tags"), func(r rune) bool { return r == ',' })
}

// publishBad publishes a bad message in a partition, and returns its target.
func (l *randomLog) publishBad(bad badMessage, partition int) string {
	target := subjectIn(partition, "orders.bad")
	switch {
	case bad.stem != "":
		target = subjectIn(partition, bad.stem)
		l.publish(target, bad.headers...)
	case bad.raw != "":
		publishRaw(l.rig, "delay."+target, bad.raw, l.newBody())
	default:
		l.schedule(target, bad.headers...)
	}
	return target
}

// publishRaw publishes a message with a header that other clients allow, and waits until it is stored.
func publishRaw(r *rig.Rig, subject, header, body string) {
	conn := rig.Must(new(net.Dialer).DialContext(r.Ctx(), "tcp", strings.TrimPrefix(r.URL, "nats://")))(r.T)
	defer func() { _ = conn.Close() }()
	ack := r.Listen("raw.ack")
	rig.Must(bufio.NewReader(conn).ReadString('\n'))(r.T) // the server's greeting
	block := "NATS/1.0\r\n" + header + "\r\n\r\n"
	rig.Must(fmt.Fprintf(conn, "CONNECT {\"headers\":true}\r\nHPUB %s raw.ack %d %d\r\n%s%s\r\n",
		subject, len(block), len(block)+len(body), block, body))(r.T)
	rig.Contains(r.T, string(ack.Next().Data), `"seq"`)
}

// limitProbes brings a partition's index, and another's history, to within one byte of their limits, on
// both sides. Each of them then holds every kind of refusal. So a version that counts any of those as one
// byte more or less admits another message, or forgets another.
//
// It takes the lengths of the texts from the released version's dead letters. Call fillHistory first.
type limitProbes struct {
	*randomLog
	indexLimit int
	letters    *rig.Inbox
	// faultBytes has the length of the code and the text, for each of badMessages.
	faultBytes []int
	// overflow is a message that the index limit refused, and overflowBytes is what its dead letter counts
	// for in the index.
	overflow      messageName
	overflowBody  string
	overflowBytes int
}

func newLimitProbes(l *randomLog) *limitProbes {
	return &limitProbes{randomLog: l, indexLimit: 60_000 + l.random.IntN(10_000), letters: l.rig.Watch("DELAYER_DEAD")}
}

func (p *limitProbes) lastBody() string { return fmt.Sprint("body ", p.bodies) }

// awaitFault waits for a dead letter, and returns the length of its code and its text.
func (p *limitProbes) awaitFault(body, wantCode string) int {
	for {
		letter := p.letters.Next()
		if bodyOfLetter(letter.Data) == body {
			code := letter.Header.Get("Delayer-Error-Code")
			rig.Contains(p.rig.T, code, wantCode)
			return len(code) + len(letter.Header.Get("Delayer-Error"))
		}
	}
}

// probe publishes a message, for which the released version must report the given state in the end.
func (p *limitProbes) probe(want, subject string, headers ...string) {
	p.schedule(subject, headers...)
	p.probes[p.names[len(p.names)-1]] = want
}

// idsWeighing returns IDs whose lengths, with an overhead for each, add up to exactly total.
func idsWeighing(total, overhead int) []string {
	ids := make([]string, total/(overhead+longestID)+1)
	for i := range ids {
		share := (total + i) / len(ids)
		ids[i] = fmt.Sprintf("%0*d", share-overhead, i)
	}
	return ids
}

// addBallast schedules messages that, with their subject, count for exactly total bytes of the index.
func (p *limitProbes) addBallast(subject string, total int) {
	ids := idsWeighing(total-subjectBytes-len(subject), rowBytes+tagBytes+len("ballast"))
	p.rig.PublishAll(len(ids), func(i int) *nats.Msg {
		return rig.Msg("delay."+subject, "", "Delayer-In:1d", "Delayer-Id:"+ids[i], "Delayer-Tags:ballast")
	})
}

// crowdRandomPartitions leaves the random steps so little room that they often meet the index limit.
func (p *limitProbes) crowdRandomPartitions() {
	for partition := range 2 {
		p.addBallast(subjectIn(partition, "orders.ballast"), p.indexLimit-3500-p.random.IntN(2000))
	}
}

// probeIndex must be called while no sidecar runs, so that the dead letters stay in the index.
func (p *limitProbes) probeIndex() {
	deadBytes := subjectBytes
	for i, bad := range badMessages {
		id, tags := bad.kept()
		// With different numbers of copies, two wrong weights are unlikely to cancel out.
		for range 1 + p.random.IntN(2) {
			p.publishBad(bad, indexPartition)
			deadBytes += rowBytes + len(id) + len(tags)*tagBytes + len(strings.Join(tags, "")) + p.faultBytes[i]
		}
	}

	subject := subjectIn(indexPartition, "orders.index")
	tryWithRoom := func(room int, want string) {
		p.addBallast(subject, p.indexLimit-deadBytes-room)
		p.probe(want, subject, inHour, "Delayer-Id:probe")
		p.overflow = p.names[len(p.names)-1]
		p.overflowBody = p.lastBody()
		p.publish(subject, "Delayer-Cancel-Tag:ballast", "Delayer-Cancel:probe")
	}
	tryWithRoom(1, "cancelled")
	tryWithRoom(0, "dead")
	if p.overflowBytes > 0 {
		// This time the dead letters include a refusal for lack of room.
		deadBytes += p.overflowBytes
		tryWithRoom(1, "cancelled")
		tryWithRoom(0, "dead")
	}
}

// learnOverflow reads the dead letter of the last probe of the index.
func (p *limitProbes) learnOverflow() {
	probe := askForMessage(p.rig, p.overflow)
	rig.Equal(p.rig.T, "the state of the probe at the index limit", probe.State, "dead")
	p.overflowBytes = rowBytes + len("probe") + p.awaitFault(p.overflowBody, "too_many_pending")
}

// historySubject is long, so that few messages fill the history.
var historySubject = subjectIn(historyPartition, "orders."+strings.Repeat("h", 490))

// fillHistory fills the history exactly to its limit. The oldest final states are those of "first",
// "spacer" and "second", and then come all the kinds of refusal.
func (p *limitProbes) fillHistory() {
	total := 0
	for _, id := range []string{"first", "spacer", "second"} {
		p.schedule(historySubject, inHour, "Delayer-Id:"+id)
		p.publish(historySubject, "Delayer-Cancel:"+id)
		total += finalStateBytes + len(historySubject) + len(id)
	}
	for _, bad := range badMessages {
		target := p.publishBad(bad, historyPartition)
		faultBytes := p.awaitFault(p.lastBody(), "")
		p.faultBytes = append(p.faultBytes, faultBytes)
		id, _ := bad.kept()
		total += finalStateBytes + len(target) + len(id) + faultBytes
	}
	total += p.runOutOfRetries()

	ids := idsWeighing(historyBytes-total, finalStateBytes+len(historySubject))
	p.rig.PublishAll(len(ids), func(i int) *nats.Msg {
		previous := ids[max(i-1, 0)]
		return rig.Msg("delay."+historySubject, "", inHour, "Delayer-Id:"+ids[i], "Delayer-Cancel:"+previous)
	})
	p.publish(historySubject, "Delayer-Cancel:"+ids[len(ids)-1])
}

// runOutOfRetries has one message dead-lettered for its target and one for a processor. It returns what
// they count for in the history.
func (p *limitProbes) runOutOfRetries() (total int) {
	noStream := subjectIn(historyPartition, "nowhere.")
	failing := subjectIn(historyPartition, "orders.failing")
	rules := fmt.Sprintf("processors: [{name: ask, subjects: [%s], request: {subject: nobody}}]", failing)
	rig.Must(p.rig.Client.ApplyProcessors(p.rig.Ctx(), "rules.yaml", rules))(p.rig.T)
	for _, c := range [][2]string{{noStream, "undeliverable"}, {failing, "processor_failed"}} {
		subject, code := c[0], c[1]
		p.schedule(subject, now, "Delayer-Delivery:stream")
		total += finalStateBytes + len(subject) + p.awaitFault(p.lastBody(), code)
	}
	return total
}

// probeHistory imports "first" and "second" again. An import is dropped if the history has its ID.
func (p *limitProbes) probeHistory() {
	// The history is exactly full, so it still has "first". The dropped import takes its place there.
	p.probe("replaced", historySubject, inHour, "Delayer-Id:first", "Delayer-Import:0")
	// This takes one byte more than "spacer" did, so "second" has to go too.
	p.schedule(historySubject, inHour, "Delayer-Id:spacer!")
	p.publish(historySubject, "Delayer-Cancel:spacer!")
	p.probe("pending", historySubject, inHour, "Delayer-Id:second", "Delayer-Import:0")
}
