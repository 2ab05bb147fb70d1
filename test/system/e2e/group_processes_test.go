package e2e

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"testing"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/assign"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

// memberVariable is an environment variable. If it is set, the test binary runs as a member of a
// consumer group, on the server whose URL is the variable's value.
const memberVariable = "DELAYER_TEST_MEMBER"

// runMember runs a member of the group "billing" until SIGTERM. It reports each event to the test
// as a request on "probe", and waits for the reply before it continues.
func runMember(url string) (exit int) {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	must := func(err error) {
		if err != nil {
			panic(err)
		}
	}
	conn, err := nats.Connect(url, nats.Timeout(rig.Timeout))
	must(err)
	js, err := natsjs.New(conn)
	must(err)
	tell := func(event string, partition int, detail string) {
		_, err := conn.Request("probe", fmt.Appendf(nil, "%s %d %s", event, partition, detail), rig.Timeout)
		must(err)
	}
	group, err := assign.NewGroup(js, assign.GroupConfig{
		Name: "billing", Stream: "ORDERS", Subject: "orders.{partition}.*", Partitions: 12,
		OnAssigned: func(partition int) { tell("assigned", partition, "-") },
		OnRevoked:  func(partition int) { tell("revoked", partition, "-") },
		OnLost:     func(partition int) { tell("lost", partition, "-") },
		Handle: func(_ context.Context, m *assign.Message) error {
			tell("begin", m.Partition, m.Header.Get("Delayer-Id"))
			tell("end", m.Partition, "-")
			return nil
		},
	})
	must(err)
	listener, err := (&net.ListenConfig{}).Listen(ctx, "tcp", "127.0.0.1:0")
	must(err)
	fmt.Printf("url=http://%s/\n", listener.Addr())
	go func() { _ = http.Serve(listener, group.Handler()) }()
	must(group.Run(ctx))
	return 0
}

// eventChecker receives the events of all members in one order, and checks that the order is possible.
type eventChecker struct {
	mu      sync.Mutex
	last    map[int]string // the last event of each partition
	latest  map[string]int // the last message handled on each subject
	handled map[int]bool
	faults  []string
}

// mayFollow lists, for each event, the events of the same partition that may come just before it.
var mayFollow = map[string][]string{
	"assigned": {"", "revoked"},
	"begin":    {"assigned", "end"},
	"end":      {"begin"},
	"revoked":  {"assigned", "end"},
}

func (c *eventChecker) onEvent(msg *nats.Msg) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var event, detail string
	var partition int
	_, _ = fmt.Sscan(string(msg.Data), &event, &partition, &detail)
	if !slices.Contains(mayFollow[event], c.last[partition]) {
		c.faults = append(c.faults, fmt.Sprintf("%s after %q", msg.Data, c.last[partition]))
	}
	c.last[partition] = event
	if event == "begin" {
		i, _ := strconv.Atoi(detail)
		if c.handled[i] || i < c.latest[loadSubject(i)] {
			c.faults = append(c.faults, fmt.Sprintf("%s is repeated or out of order", msg.Data))
		}
		c.handled[i] = true
		c.latest[loadSubject(i)] = i
	}
	_ = msg.Respond(nil)
}

func TestAGroupOfProcessesScalesOutAndInWithNoKeyInTwoHandlers(t *testing.T) {
	r := rig.New(t, nil)
	target := loadTarget(r)
	r.Sidecar(sidecar.Config{Partitions: 4})
	apply(r, "name: spread, partition: {count: 12, position: 2}")
	checker := &eventChecker{last: map[int]string{}, latest: map[string]int{}, handled: map[int]bool{}}
	rig.Must(r.Connect(r.URL).Subscribe("probe", checker.onEvent))(t)
	load := startTraffic(r)
	rescale(t, r, "billing", func() *rig.Process {
		cmd := exec.CommandContext(t.Context(), rig.Must(os.Executable())(t))
		cmd.Env = []string{memberVariable + "=" + r.URL, "GORACE=atexit_sleep_ms=0"}
		return rig.Spawn(t, cmd)
	}, load.flow)

	count, wanted := load.end()
	audit(r, target, count, wanted)
	stored := int(r.State("ORDERS").Msgs)
	r.Eventually("every message is handled", func() bool {
		checker.mu.Lock()
		defer checker.mu.Unlock()
		rig.Equal(t, "faults", fmt.Sprint(checker.faults), "[]")
		return len(checker.handled) == stored
	})
}
