package peer

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/level"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/internal/wire/problem"
	"github.com/nats-delayer/delayer/sidecar/internal/request"
)

const (
	// noticeInterval is how often a stalled instance sends its notice, and noticeLasts is how long that counts.
	noticeInterval = time.Second
	noticeLasts    = 3 * noticeInterval
	// standInDelay lets a working instance answer a status request first, if one has only just started, or is too
	// old to answer notices.
	standInDelay = 250 * time.Millisecond

	// These limit what an instance keeps of the others' notices, and how many status requests may wait.
	maxNotices        = 64
	maxNoticeProblems = 16
	maxProblemBytes   = 2000
	maxStatusRequests = 16
)

func noticeSubject(d names.Deployment) string { return d.Inner("stalled") }

// Notice is what a stalled instance tells all the others.
type Notice struct {
	ID       string   `json:"id"`
	Host     string   `json:"host"`
	Version  string   `json:"version"`
	Problems []string `json:"problems"`
}

// StallRelay brings the stalls of an instance to "delayer status" when nothing can be stored, and the instance
// may have neither a lease nor a service. It uses only core NATS.
//
// A stalled instance sends a Notice to all others, and those that serve requests acknowledge it. If none does,
// the instance answers status requests itself.
//
// Fill in the fields, and call Run. Any goroutine may call Problems.
type StallRelay struct {
	Conn  *nats.Conn
	Names names.Deployment
	// Own returns this instance's notice, which has no problems unless it has stalled.
	Own func() Notice
	// IsServing reports whether this instance's service takes requests.
	IsServing func() bool

	mu    sync.Mutex
	heard map[string]heardNotice
}

type heardNotice struct {
	Notice
	at time.Time
}

// Run sends and receives notices until the context ends.
func (r *StallRelay) Run(ctx context.Context) {
	notices, err := r.Conn.Subscribe(noticeSubject(r.Names), r.receive)
	if err != nil {
		return // The connection is closed.
	}
	defer func() { _ = notices.Unsubscribe() }()
	for wait.Sleep(ctx, noticeInterval) {
		if r.announce(ctx) {
			r.standIn(ctx)
		}
	}
}

// announce sends this instance's notice, if it has stalled. It then reports whether no instance serves requests.
func (r *StallRelay) announce(ctx context.Context) (mustStandIn bool) {
	own := r.Own()
	if len(own.Problems) == 0 || !r.Conn.IsConnected() {
		return false
	}
	ctx, stop := context.WithTimeout(ctx, noticeInterval/2)
	defer stop()
	notice, _ := json.Marshal(own) // Strings always encode.
	_, err := r.Conn.RequestWithContext(ctx, noticeSubject(r.Names), notice)
	return err != nil && !r.IsServing()
}

// standIn answers status requests for as long as this instance has stalled, and no instance serves requests.
// It stays out of the service's queue group, so that it never takes a request from an instance that works.
func (r *StallRelay) standIn(ctx context.Context) {
	requests := make(chan *nats.Msg, maxStatusRequests)
	sub, err := r.Conn.ChanSubscribe(r.Names.API(api.Status, ""), requests)
	if err != nil {
		return
	}
	defer func() { _ = sub.Unsubscribe() }()
	ticker := time.NewTicker(noticeInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			if !r.announce(ctx) {
				return
			}
		case msg := <-requests:
			wait.Sleep(ctx, standInDelay)
			r.answerStatus(msg)
			for range len(requests) {
				r.answerStatus(<-requests)
			}
		}
	}
}

func (r *StallRelay) answerStatus(msg *nats.Msg) {
	own := r.Own()
	if len(own.Problems) == 0 || r.IsServing() {
		return
	}
	r.remember(own)
	// The lists are empty and not nil, so that their JSON is [] and not null.
	status := api.StatusReply{
		FormatLevel: int(level.Current),
		Ended:       map[string]uint64{},
		Refusals:    []api.Refusal{},
		Problems:    append([]string{api.NoneStarted}, r.Problems(nil)...),
		Paused:      []api.Paused{},
		Sources:     []api.Source{},
		Processors:  []api.ProcessorCounts{},
		Instances: []api.Instance{
			{ID: own.ID, Host: own.Host, Version: own.Version, Indexes: []int{}, Partitions: []int{}},
		},
		Partitions: []api.PartitionStatus{},
		Vacant:     []int{},
	}
	reply, err := json.Marshal(status)
	_ = request.Reply(r.Conn, msg.Reply, reply, err) // The asker has a timeout.
}

func (r *StallRelay) receive(msg *nats.Msg) {
	var notice Notice
	if json.Unmarshal(msg.Data, &notice) != nil {
		return
	}
	r.remember(notice)
	if r.IsServing() {
		_ = msg.Respond(nil) // The notice is sent again.
	}
}

func (r *StallRelay) remember(notice Notice) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.heard == nil {
		r.heard = map[string]heardNotice{}
	}
	r.forgetOld()
	notice.Problems = notice.Problems[:min(len(notice.Problems), maxNoticeProblems)]
	if _, isKnown := r.heard[notice.ID]; isKnown || len(r.heard) < maxNotices {
		r.heard[notice.ID] = heardNotice{Notice: notice, at: time.Now()}
	}
}

func (r *StallRelay) forgetOld() {
	maps.DeleteFunc(r.heard, func(_ string, heard heardNotice) bool { return time.Since(heard.at) > noticeLasts })
}

// Problems returns the stalls of all instances but those in except, each after the name of its instance.
func (r *StallRelay) Problems(except []string) []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.forgetOld()
	var problems []string
	for _, id := range slices.Sorted(maps.Keys(r.heard)) {
		if slices.Contains(except, id) {
			continue
		}
		notice := r.heard[id]
		for _, text := range notice.Problems {
			problems = append(problems, fmt.Sprintf("instance %s (on %s): %s",
				problem.Line(id, 40), problem.Line(notice.Host, 80), problem.Line(text, maxProblemBytes)))
		}
	}
	return problems
}
