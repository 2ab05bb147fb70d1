package upgrade

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/test/internal/rig"
)

// forgotten stands for the state of a message that a sidecar does not know.
const forgotten = "forgotten"

// messageName is how a request names a message.
type messageName struct{ subject, id string }

// releasedReply has the fields that the released version puts in its replies, apart from their wording.
// A later version may add others.
type releasedReply struct {
	Subject string    `json:"subject,omitempty"`
	ID      string    `json:"id,omitempty"`
	Seq     uint64    `json:"seq,omitempty"`
	State   string    `json:"state,omitempty"`
	Due     time.Time `json:"due,omitzero"`
	Tags    []string  `json:"tags,omitempty"`
	Series  *struct {
		Cron     string    `json:"cron"`
		TimeZone string    `json:"time_zone"`
		Missed   string    `json:"missed"`
		Until    time.Time `json:"until"`
		Left     int       `json:"left"`
		NextID   string    `json:"next_id"`
	} `json:"series,omitempty"`
	Result string `json:"result,omitempty"`
	// Code is set if the request failed.
	Code string `json:"code,omitempty"`
}

type requestFields map[string]string

// askAPI makes a request of the service API. A reply that is an error is decoded like any other.
func askAPI[Reply any](r *rig.Rig, verb string, fields requestFields) (reply Reply) {
	r.T.Helper()
	msg := rig.Must(r.Conn.Request("delayer.api."+verb, rig.Must(json.Marshal(fields))(r.T), rig.Timeout))(r.T)
	rig.Must(0, json.Unmarshal(msg.Data, &reply))(r.T)
	return reply
}

func askForMessage(r *rig.Rig, name messageName) releasedReply {
	r.T.Helper()
	return askAPI[releasedReply](r, "get."+name.subject, requestFields{"id": name.id})
}

// deadLetter is a dead letter without its wording.
type deadLetter struct{ target, code, body string }

// logAnswers is what one version says about a log.
type logAnswers struct {
	rig *rig.Rig
	// byQuestion has every answer, as JSON.
	byQuestion map[string]string
	// unknown has the questions about messages that this version no longer remembers.
	unknown map[string]bool

	states  map[messageName]string
	letters []deadLetter
}

// askAbout starts a version on a copy of a log's store, and asks it about everything in the log. The
// questions that change something come last.
func askAbout(log *randomLog, v version, r *rig.Rig) *logAnswers {
	a := &logAnswers{rig: r, byQuestion: map[string]string{}, unknown: map[string]bool{}, states: map[messageName]string{}}
	sidecar := serveLog(r, v)
	a.askForTotals()
	a.askForPending()
	for _, name := range log.names {
		a.askForState(name)
	}

	for _, subject := range log.subjects {
		askAPI[releasedReply](r, "resume", requestFields{"subject": subject})
	}
	awaitIdle(r)
	a.readTargets()

	for _, subject := range log.subjects {
		a.cancelAndTryHolds(subject)
	}
	sidecar.stop()
	r.Server.Stop()
	return a
}

func (a *logAnswers) note(question string, answer any) {
	a.byQuestion[question] = string(rig.Must(json.Marshal(answer))(a.rig.T))
}

func (a *logAnswers) askForTotals() {
	status := a.rig.Status()
	a.note("the number pending", status.Pending)
	for _, state := range []string{"delivered", "cancelled", "replaced", "expired", "filtered", "dead"} {
		a.note("the number "+state, status.Ended[state])
	}
	for _, pause := range status.Paused {
		a.note("the pause of "+pause.Subject, pause.Since)
	}
}

func (a *logAnswers) askForPending() {
	type page struct {
		Messages []releasedReply `json:"messages"`
		Next     string          `json:"next"`
	}
	for fields := (requestFields{}); ; {
		reply := askAPI[page](a.rig, "list", fields)
		for _, m := range reply.Messages {
			a.note(fmt.Sprint("list #", m.Seq), m)
		}
		if reply.Next == "" {
			return
		}
		fields["after"] = reply.Next
	}
}

func (a *logAnswers) askForState(name messageName) {
	question := fmt.Sprintf("get %.40s %s", name.subject, name.id)
	reply := askForMessage(a.rig, name)
	a.note(question, reply)
	a.states[name] = reply.State
	if reply.Code == "not_found" {
		a.states[name] = forgotten
		a.unknown[question] = true
	}
}

// readTargets notes what has been delivered and dead-lettered. Each message has a body of its own.
func (a *logAnswers) readTargets() {
	r := a.rig
	copies := map[string]int{}
	r.Each(r.Open(orders.Name), func(msg natsjs.Msg) {
		copies[fmt.Sprintf("the deliveries of %q to %s as %s", msg.Data(), msg.Subject(), msg.Headers().Get("Delayer-Id"))]++
	})
	r.Each(r.Open("DELAYER_DEAD"), func(msg natsjs.Msg) {
		letter := deadLetter{
			target: strings.TrimPrefix(msg.Subject(), "delayer.dead."),
			code:   msg.Headers().Get("Delayer-Error-Code"),
			body:   bodyOfLetter(msg.Data()),
		}
		a.letters = append(a.letters, letter)
		copies[fmt.Sprintf("the dead letters of %q with %s", letter.body, letter.code)]++
	})
	for question, count := range copies {
		a.note(question, count)
	}
}

// bodyOfLetter leaves out the lines of headers that a dead letter may have in front of its body.
func bodyOfLetter(data []byte) string {
	return string(data[strings.LastIndexByte(string(data), '\n')+1:])
}

// cancelAndTryHolds cancels each ID of a subject. Then it schedules a message with each ID and each tag,
// which shows whether a hold is in force.
func (a *logAnswers) cancelAndTryHolds(subject string) {
	schedule := func(header string) string {
		seq := a.rig.Publish(subject, "", inHour, header)
		return askForMessage(a.rig, messageName{subject, fmt.Sprint("#", seq)}).State
	}
	for _, id := range logIDs {
		question := "cancel " + subject + " " + id
		reply := askAPI[releasedReply](a.rig, "cancel."+subject, requestFields{"id": id})
		a.note(question, []string{reply.Result, reply.State, reply.Code})
		a.unknown[question] = reply.Result == "not_found" && reply.State == ""
		a.note("a new message "+subject+" "+id, schedule("Delayer-Id:"+id))
	}
	for _, tag := range logTags {
		a.note("a new message "+subject+" with the tag "+tag, schedule("Delayer-Tags:"+tag))
	}
}

// compare requires the same answers as the released version's, wherever that still remembers.
func (a *logAnswers) compare(t *testing.T, how string, want *logAnswers) {
	questions := maps.Clone(want.byQuestion)
	maps.Copy(questions, a.byQuestion)
	var differences []string
	for _, question := range slices.Sorted(maps.Keys(questions)) {
		got, wanted := a.byQuestion[question], want.byQuestion[question]
		if got != wanted && !want.unknown[question] {
			differences = append(differences, fmt.Sprintf("%s:\n  released: %s\n  current:  %s", question, wanted, got))
		}
	}
	if len(differences) > 0 {
		shown := strings.Join(differences[:min(len(differences), 10)], "\n")
		t.Errorf("%s, %d of %d answers differ:\n%s", how, len(differences), len(questions), shown)
		return
	}
	t.Logf("%s, all %d answers agree", how, len(questions))
}
