package sidecar

import (
	"maps"
	"slices"
	"sync"

	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/sidecar/internal/service"
)

// followed are the partitions that the instance has in memory: those that it owns, is about to, or stands by for.
type followed struct {
	changed wait.Signal

	mu         sync.Mutex
	partitions map[int]*partition
	// expected counts those that are loading, so that all of one move can share a reader.
	expected int
	// unloadable says why a partition is not among them.
	unloadable map[int]string
}

func newFollowed() followed {
	return followed{changed: wait.NewSignal(), partitions: map[int]*partition{}, unloadable: map[int]string{}}
}

func (f *followed) change(edit func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	edit()
	f.changed.Raise()
}

func (f *followed) get(number int) *partition {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.partitions[number]
}

func (f *followed) all() []*partition {
	all, _ := f.list()
	return all
}

func (f *followed) list() (all []*partition, moreExpected bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Collect(maps.Values(f.partitions)), f.expected > 0
}

func (f *followed) problems() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Sorted(maps.Values(f.unloadable))
}

// served implements service.Config.Partition.
func (s *session) served(number int) (_ service.Partition, current bool) {
	if p := s.followed.get(number); p != nil {
		return p, p.current.Load()
	}
	return nil, false
}
