package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

func TestThePublishersCommands(t *testing.T) {
	r, _ := running(t)
	inbox := r.Listen("orders.timeout")
	rig.Contains(t, r.CLI(0, "pub", "orders.timeout", "one", "--in", "15 min", "--id", "order-42", "--tag", "red", "-H", "Mine: 1"),
		"scheduled order-42", "(in 15m)")
	rig.Contains(t, r.CLI(0, "pub", "orders.timeout", "two", "--at", "2099-01-01 09:00", "--zone", "asia/tokyo", "--id", "two"),
		"2099-01-01T00:00:00Z")
	rig.Contains(t, r.CLI(0, "pub", "mail", "--in", "2d", "--tag", "red,blue", "--json"), `"id": "#`)

	rig.Contains(t, r.CLI(0, "get", "orders.timeout", "order-42"), "State     pending", "Tags      red")
	rig.Contains(t, r.CLI(0, "ls"), "DUE", "order-42", "mail", "two")
	rig.Contains(t, r.CLI(0, "ls", "orders.>", "-n", "1"), "order-42", "there are more")
	rig.Contains(t, r.CLI(0, "status"), "Pending   3", "0-15")

	rig.Contains(t, r.CLI(0, "move", "orders.timeout", "order-42", "--in", "0s"), "moved order-42")
	rig.Equal(t, "header", inbox.Next().Header.Get("Mine"), "1")
	rig.Contains(t, r.CLI(3, "cancel", "orders.timeout", "order-42"), "too_late")
	rig.Contains(t, r.CLI(3, "cancel", "orders.timeout", "nope"), "not_found")
	rig.Contains(t, r.CLI(0, "cancel", "orders.timeout", "two", "--json"), `"result": "cancelled"`)
	rig.Contains(t, r.CLI(0, "cancel", "--tag", "blue"), "cancelled 1 message")
	rig.Contains(t, r.CLI(0, "ls", "--json"), `"messages": []`)

	fromStdin := rig.Command(t, []string{"NATS_URL=" + r.URL, "DELAYER_PUB_IN=0s", "DELAYER_JSON= Yes "}, "pub", "orders.timeout", "-")
	fromStdin.Stdin = strings.NewReader("\x00piped\r\n")
	rig.Contains(t, rig.Run(t, fromStdin).Out, `"seq"`)
	inbox.Expect("\x00piped\r\n")
}

func TestMistakesAreExplainedBeforeAnythingIsPublished(t *testing.T) {
	r := bare(t)
	rig.Contains(t, r.CLI(1, "status"), "no sidecar answers")
	rig.Contains(t, r.CLI(1, "pub", "a", "--in", "1s"), "delayer serve")
	r.Sidecar(sidecar.Config{AllowTargets: []string{"a"}})
	for says, args := range map[string][]string{
		"add --in":              {"pub", "a", "body"},
		"has no unit":           {"pub", "a", "--in", "900"},
		"--allow-targets":       {"pub", "b", "--in", "1s"},
		"begins with the pre":   {"cancel", "delay.a", "x"},
		"name the subject that": {"get", "delay.a", "x"},
		"Name:value":            {"pub", "a", "--in", "1s", "-H", "oops"},
		"usage: delayer canc":   {"cancel", "a"},
		"no offset":             {"move", "a", "x", "--at", "2099-01-01 09:00"},
		"never scheduled":       {"get", "a", "x"},
		"unknown flag":          {"ls", "--nope"},
		"Did you mean":          {"staus"},
		"unknown command":       {"dead", "nope"},
		"in one way":            {"dead", "purge"},
		"add --embedded":        {"serve", "--store", "x"},
	} {
		rig.Contains(t, r.CLI(1, args...), says)
	}
	rig.Contains(t, r.CLI(0, "dead", "ls"), "no dead letters")
}

func TestDeadLettersCanBeRepairedAndPurged(t *testing.T) {
	r, _ := running(t)
	inbox := r.Listen("a")
	dead := r.Watch("DELAYER_DEAD")
	for _, subject := range []string{"a", "b", "c", "d"} {
		r.Publish(subject, "body", "Delayer-Dealy:1s", "Delayer-Cancel:later", "Mine:1", "Nats-Msg-Id:"+subject)
		dead.Next()
	}
	r.Publish("a", "", inHour, "Delayer-Id:later")
	rig.Contains(t, r.CLI(0, "dead", "ls", "-n", "2"), "unknown_header", "--after 2")
	rig.Contains(t, r.CLI(0, "dead", "show", "1"), "Mine: 1", "Nats-Msg-Id: a", "Body     body")

	rig.Contains(t, r.CLI(1, "dead", "retry", "1"), "dead letter 1 stays", "Delayer-Dealy")
	rig.Contains(t, r.CLI(1, "dead", "retry", "1", "--in", "0s", "-H", "delayer-dealy:", "-H", "Delayer-Id:later"), "would replace")
	rig.Contains(t, r.CLI(0, "dead", "retry", "1", "--in", "0s", "-H", "delayer-dealy:"), "scheduled again")
	rig.Equal(t, "header", inbox.Next().Header.Get("Mine"), "1")
	rig.Equal(t, "the message that the dead letter's cancel header named", r.Get("a", "later").State, client.StatePending)
	rig.Contains(t, r.CLI(1, "dead", "show", "1"), "no dead letter 1")

	rig.Contains(t, r.CLI(1, "dead", "purge", "--subject", " "), "it is empty")
	for _, args := range [][]string{{"2"}, {"--subject", "c"}, {"--all"}} {
		rig.Contains(t, r.CLI(0, append([]string{"dead", "purge"}, args...)...), "purged 1 dead letter")
	}
	rig.Contains(t, r.CLI(0, "dead", "ls", "--json"), `"messages": []`)
}

func TestUsersTextStaysTextInATerminal(t *testing.T) {
	r, s := running(t)
	const escape = "\x1b]0;title\a"
	r.Publish("a", "", inHour, "Delayer-Id:"+escape, "Delayer-Tags:"+escape)
	r.Publish("a", escape, "Delayer-In:"+escape, "Delayer-Id:2"+escape)
	s.AwaitLog("dead-lettered")
	for _, output := range []string{
		r.CLI(0, "ls"),
		r.CLI(0, "get", "a", escape),
		r.CLI(0, "dead", "ls"),
		r.CLI(0, "dead", "show", "1"),
		r.CLI(0, "cancel", "a", escape),
		s.String(),
	} {
		if strings.ContainsAny(output, "\x1b\a") || !strings.Contains(output, `\x1b]0;title\a`) {
			t.Errorf("got %q", output)
		}
	}
}

func TestShellCompletion(t *testing.T) {
	t.Parallel()
	rig.Contains(t, rig.Run(t, rig.Command(t, nil, "completion", "bash")).Out, "complete -o")
	rig.Contains(t, rig.Run(t, rig.Command(t, nil, "__complete", "pub", "--delivery", "")).Out, "auto\nstream\ncore")
}

func TestTheDemoRunsOnItsOwn(t *testing.T) {
	t.Parallel()
	result := rig.Run(t, rig.Command(t, nil, "demo", "--json"))
	var report struct {
		Arrived []struct{ ID string }
		Race    map[string]float64
	}
	rig.Must(0, json.Unmarshal([]byte(result.Out), &report))(t)
	if result.Exit != 0 || len(report.Arrived) < 2 || report.Race["cancelled"]+report.Race["too_late_and_arrived"] != 1000 {
		t.Fatalf("got %+v", result)
	}
}

func TestAnInterruptedCommandSaysHowFarItCame(t *testing.T) {
	r, _ := running(t)
	r.Publish("a", "", inHour, "Delayer-Id:x")
	lines := save(t, filepath.Join(t.TempDir(), "lines.jsonl"), `{"subject":"a","in":"1h"}`)
	for _, c := range []struct {
		args []string
		// The nth request on this subject is dropped, so it is never answered.
		subject string
		nth     int
		says    string
	}{
		{[]string{"export"}, "delayer.api.export", 1, "has to be run again; it stopped after 0 messages: interrupted"},
		{[]string{"import", lines}, "delayer.api.import", 1, "the import stopped at line 1: interrupted"},
		{[]string{"cancel", ">", "--yes"}, "delayer.api.cancel-matching", 2, "the same command does the rest: interrupted"},
		{[]string{"cancel", "a", "x"}, "delay.a", 1, "interrupted; a change that was sent may still apply"},
	} {
		proxy := r.Proxy()
		lost := make(chan struct{}, 1)
		proxy.Drop(func(subject string) bool {
			if subject != c.subject {
				return false
			}
			c.nth--
			if c.nth == 0 {
				lost <- struct{}{}
			}
			return c.nth <= 0
		})
		process := rig.Spawn(t, rig.Command(t, nil, append(c.args, "-s", proxy.URL)...))
		rig.Receive(t, "the request", lost)
		process.Signal(os.Interrupt)
		rig.Equal(t, "exit status", process.Exit(), 1)
		rig.Contains(t, process.String(), c.says)
	}
}

func TestACommandWaitsItsTimeoutForASlowServersGreeting(t *testing.T) {
	t.Parallel()
	r := rig.New(t, nil)
	r.Sidecar(sidecar.Config{Partitions: 1})
	proxy := r.Proxy()
	proxy.Hold()
	command := rig.Spawn(t, rig.Command(t, nil, "status", "-s", proxy.URL, "--timeout", "1m"))
	rig.SleepUntil(time.Now().Add(nats.DefaultTimeout + time.Second))
	proxy.Release()
	rig.Equal(t, "the exit status", command.Exit(), 0)
}
