package upgrade

import (
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

// The partitions share the history's limit, so with many of them a test can reach it. Partitions 0 and 1
// have the random steps. The probes of each limit have a partition to themselves.
const (
	logPartitions    = 64
	historyPartition = 2
	indexPartition   = 3
)

// The random steps use few IDs and tags, so that they often meet.
var (
	logIDs  = []string{"a", "b", "order-42", "d/1", "é", "f f", "a-much-longer-id-than-the-others"}
	logTags = []string{"red", "user.7", "eu"}
)

// randomLog has the released binary write a log, and remembers what can be asked about it. Create it
// with writeRandomLog.
type randomLog struct {
	rig    *rig.Rig
	random *rand.Rand
	// running is set while a sidecar is up. Otherwise the steps only publish, and dead letters pile up.
	running bool
	bodies  int

	// subjects are those of the random steps. Only the first two are ever paused, and only the others
	// have series. So no run is overdue when another version, with other rules for it, takes over.
	subjects []string
	names    []messageName
	// checkpointed is a sequence up to which a checkpoint has made the entries unnecessary.
	checkpointed uint64
	// probes has the state that the released version must give each message that probes a limit.
	probes map[messageName]string
	// met counts the kinds of step.
	met map[string]int
}

// writeRandomLog runs the released binary three times, with different flags, and publishes more after
// each run. The last run is killed, so the log goes on past its checkpoint.
func writeRandomLog(t *testing.T, seed uint64) *randomLog {
	r := rig.New(t, nil)
	r.Stream(orders)
	l := &randomLog{rig: r, random: rand.New(rand.NewPCG(seed, 0)), probes: map[messageName]string{}, met: map[string]int{}}
	for i, stem := range []string{"orders.paused", "orders.held", "orders.series", "orders.more"} {
		subject := subjectIn(i%2, stem)
		l.subjects = append(l.subjects, subject)
		for _, id := range logIDs {
			l.names = append(l.names, messageName{subject, id})
		}
	}

	// The first run has little room, forgets quickly, and does not allow one subject.
	sidecar := l.start("--history", "1s", "--index-limit", strconv.Itoa(1200+l.random.IntN(1200)),
		"--allow-targets", l.subjects[0]+","+l.subjects[1]+","+l.subjects[2])
	l.steps(80)
	rig.SleepUntil(time.Now().Add(time.Second))
	l.steps(80)
	l.stop(sidecar)
	l.steps(40)

	limits := newLimitProbes(l)
	flags := []string{"--index-limit", strconv.Itoa(limits.indexLimit), "--retry-for", "1s"}
	sidecar = l.start(flags...)
	limits.crowdRandomPartitions()
	limits.fillHistory()
	// A truncation keeps the entry at which a partition's checkpoint stands. So each partition with entries
	// gets another after this place.
	l.checkpointed = r.State(rig.Log).LastSeq
	for _, subject := range []string{l.subjects[0], l.subjects[1], historySubject} {
		l.publish(subject, "Delayer-Cancel:nothing")
	}
	l.steps(150)
	l.stop(sidecar)
	limits.probeIndex()
	l.steps(40)

	sidecar = l.start(flags...)
	limits.learnOverflow()
	l.steps(150)
	awaitIdle(r)
	sidecar.process.Signal(os.Kill)
	sidecar.process.Exit()
	l.running = false
	limits.probeIndex()
	limits.probeHistory()
	l.steps(60)

	r.DeleteLeases()
	r.Server.Stop()
	return l
}

// serveLog starts a sidecar that never truncates the log, and waits until it has nothing left to do.
func serveLog(r *rig.Rig, v version, flags ...string) instance {
	flags = append([]string{"--partitions", strconv.Itoa(logPartitions), "--trim-after", "1h", "--log-level", "error"}, flags...)
	sidecar := v.serve(r, flags...)
	sidecar.awaitReady()
	awaitIdle(r)
	return sidecar
}

// awaitIdle waits until every partition has an owner, and whatever is due has ended or is paused. Every
// dead letter has then been stored.
func awaitIdle(r *rig.Rig) {
	r.T.Helper()
	r.AwaitStatus("the sidecar is idle", func(status api.StatusReply) bool {
		unowned := slices.ContainsFunc(status.Partitions, func(p api.PartitionStatus) bool { return p.Owner == "" })
		runsSoon := slices.ContainsFunc(askForDueSoon(r), func(m releasedReply) bool { return m.Series != nil })
		return len(status.Partitions) == logPartitions && !unowned && !runsSoon && status.Lag == 0 &&
			status.Overdue == status.OverduePaused && r.State("DELAYER_DEAD").Msgs >= status.Ended["dead"]
	})
}

func askForDueSoon(r *rig.Rig) []releasedReply {
	type page struct {
		Messages []releasedReply `json:"messages"`
	}
	return askAPI[page](r, "list", requestFields{"due_before": "10m", "tag": quickTag}).Messages
}

func (l *randomLog) start(flags ...string) instance {
	l.running = true
	return serveLog(l.rig, released, flags...)
}

func (l *randomLog) stop(sidecar instance) {
	awaitIdle(l.rig)
	sidecar.stop()
	l.running = false
}

// subjectIn returns a subject that begins with a stem, and belongs to a partition. Its length does
// not depend on the partition, so neither does that of a refusal which quotes it.
func subjectIn(partition int, stem string) string {
	for suffix := 0; ; suffix++ {
		subject := fmt.Sprintf("%s%04d", stem, suffix)
		hash := fnv.New32a()
		_, _ = hash.Write([]byte("delay." + subject))
		if int(hash.Sum32()%logPartitions) == partition {
			return subject
		}
	}
}

func (l *randomLog) isRandom(subject string) bool { return slices.Contains(l.subjects, subject) }

func (l *randomLog) pick(options ...string) string { return options[l.random.IntN(len(options))] }

func (l *randomLog) newBody() string {
	l.bodies++
	return fmt.Sprint("body ", l.bodies)
}

// publish writes an entry, and returns its name by sequence. Empty headers are left out.
func (l *randomLog) publish(subject string, headers ...string) messageName {
	headers = slices.DeleteFunc(slices.Clone(headers), func(header string) bool { return header == "" })
	return messageName{subject, fmt.Sprint("#", l.rig.Publish(subject, l.newBody(), headers...))}
}

// schedule publishes a message that is asked about later.
func (l *randomLog) schedule(subject string, headers ...string) {
	l.names = append(l.names, l.publish(subject, headers...))
}

func (l *randomLog) steps(count int) {
	for range count {
		subject := l.pick(l.subjects...)
		id := l.pick(logIDs...)
		switch kind := l.random.IntN(100); {
		case kind < 37:
			l.scheduleMessage(subject, id)
		case kind < 45:
			l.scheduleSeries(l.pick(l.subjects[2:]...), id)
		case kind < 61:
			l.cancel(subject, id)
		case kind < 71:
			l.move(subject, id)
		case kind < 84:
			l.publishBad(badMessages[l.random.IntN(len(badMessages))], l.random.IntN(2))
		case kind < 87:
			l.met["reply"]++
			l.schedule(subject, l.pick(now, inHour), "Delayer-Id:"+id,
				l.pick("Delayer-Delivery:reply", "Delayer-Max-Wait:1m", "Delayer-Target-Nats-TTL:1h", "Delayer-Target-Mine:1",
					"Delayer-Retry:1s", "Delayer-Attempt:2", "Delayer-Max-Attempts:2", "Delayer-Reason:down"))
		case kind < 91:
			// An import is dropped if the history still has its ID. So the state shows what was forgotten.
			l.met["imports"]++
			l.schedule(subject, inHour, "Delayer-Id:"+id, "Delayer-Import:"+l.pick("0", "0", "0 spared"))
		default:
			l.request(subject, id)
		}
	}
}

// laterTime returns the headers of a due time that does not come during the test.
func (l *randomLog) laterTime() []string {
	day := fmt.Sprintf("%d-%02d-15 09:30", time.Now().Year()+2, 1+l.random.IntN(12))
	switch l.random.IntN(4) {
	case 0:
		l.met["zones"]++
		return []string{"Delayer-At:" + day, "Delayer-Time-Zone:" + l.pick("Europe/Berlin", "america/new york")}
	case 1:
		return []string{"Delayer-At:" + day + l.pick("Z", "+05:30", "[Asia/Tokyo]",
			// The first release refuses these, or reads them although they contradict themselves.
			" Asia/Tokyo", "[+01:00]", "[Tokyo Standard Time]", "+01:00[Asia/Tokyo]", "Z[!a=b]")}
	case 2:
		return []string{"Delayer-In:2 days", "Delayer-Jitter:1h"}
	}
	return []string{"Delayer-In:" + l.pick("3h", "PT90M", "1w", "3h", "PT90M", "1M 2d", "2.03:00:00", "15:00")}
}

func (l *randomLog) scheduleMessage(subject, id string) {
	due := l.laterTime()
	switch kind := l.random.IntN(10); {
	case kind < 4:
		due = []string{now, l.pick("", "Delayer-Expires:1d")}
	case kind < 5:
		due = []string{"Delayer-At:2020-01-01T00:00:00Z", l.pick("", "Delayer-Expires:1m")}
	}
	l.schedule(subject, append(due,
		l.pick("Delayer-Id:"+id, "Delayer-Id:"+id, "delayer-id: "+id, ""),
		l.pick("", "Delayer-Tags:"+l.pick(logTags...), "Delayer-Tags:red, eu"),
		l.pick("", "", "", "Delayer-If-Exists:keep"),
		l.pick("", "", "Delayer-Delivery:stream", "Delayer-Delivery:core"),
		l.pick("", "", "", "", "Delayer-Cancel:"+l.pick(logIDs...)),
	)...)
}

// quickTag marks the series that run to their end during the test.
const quickTag = "quick"

func (l *randomLog) scheduleSeries(subject, id string) {
	l.met["series"]++
	if l.random.IntN(3) == 0 && l.running {
		// This series has an ID that no other step uses, since a move could make it outlast the test.
		l.schedule(subject, "Delayer-Id:quick-"+id, "Delayer-Cron:@every 10ms", "Delayer-Count:3", "Delayer-Tags:"+quickTag,
			l.pick("", "Delayer-Missed:all"))
		return
	}
	month := time.Now().AddDate(0, 6, 0).Month()
	l.schedule(subject, "Delayer-Id:"+id,
		"Delayer-Cron:"+l.pick(fmt.Sprintf("30 2 L %d *", month), fmt.Sprintf("0 9 * %s mon#2", month), "@every 36h"),
		l.pick("", "Delayer-Time-Zone:Europe/Berlin", "Delayer-Time-Zone:Australia/Lord_Howe"),
		l.pick("", "Delayer-Count:1", "Delayer-Count:4", "Delayer-Until:2100-01-01T00:00:00Z"),
		l.pick("", "Delayer-Jitter:10m"),
		l.pick("", "Delayer-Tags:"+l.pick(logTags...)),
	)
}

func (l *randomLog) cancel(subject, id string) {
	what := l.pick("Delayer-Cancel:"+id, "Delayer-Cancel:"+id, "Delayer-Cancel-Tag:"+l.pick(logTags...))
	hold := ""
	if l.random.IntN(4) == 0 {
		l.met["holds"]++
		hold = "Delayer-Hold:" + l.pick("1ms", "5ms", "1h")
	}
	l.publish(subject, what, hold)
}

func (l *randomLog) move(subject, id string) {
	l.met["moves"]++
	due := l.laterTime()
	if l.random.IntN(2) == 0 && l.running {
		due = []string{now}
	}
	l.publish(subject, append(due, "Delayer-Move:"+id)...)
}

// request makes a change that only the service API offers. Any answer is fine, such as a refusal for
// lack of room.
func (l *randomLog) request(subject, id string) {
	kind, paused, tag := l.random.IntN(6), l.pick(l.subjects[:2]...), l.pick(logTags...)
	if !l.running {
		return
	}
	r := l.rig
	switch kind {
	case 0, 1:
		l.met["pauses"]++
		askAPI[releasedReply](r, "pause", requestFields{"subject": paused})
	case 2:
		askAPI[releasedReply](r, "resume", requestFields{"subject": paused})
	case 3:
		askAPI[releasedReply](r, "move-matching", requestFields{"subject": subject, "tag": tag, "in": "5h", "jitter": "1h"})
	case 4:
		askAPI[releasedReply](r, "cancel-matching", requestFields{"subject": subject, "tag": tag})
	default:
		if series := askForMessage(r, messageName{subject, id}).Series; series != nil {
			askAPI[releasedReply](r, "cancel."+subject, requestFields{"id": series.NextID})
			l.names = append(l.names, messageName{subject, series.NextID})
		}
	}
}
