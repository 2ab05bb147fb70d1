package service

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/sidecar/internal/peer"
)

func TestAListGetsAFullPageWithoutAFullPageFromEveryPartition(t *testing.T) {
	const partitions, each = 256, 2 * api.MaxPage
	// Each layout gives the place in due order of a partition's nth message.
	for name, placeOf := range map[string]func(partition, nth int) int{
		"even":                 func(partition, nth int) int { return nth*partitions + partition },
		"one comes first":      func(partition, nth int) int { return partition*each + nth },
		"twenty come first":    func(partition, nth int) int { return partition/20*20*each + nth*20 + partition%20 },
		"each has a run of 50": func(partition, nth int) int { return nth/50*50*partitions + partition*50 + nth%50 },
	} {
		var fetched atomic.Int64
		reports, err := gatherPages(partitions, api.MaxPage, func(partition, limit int) (peer.Report, error) {
			fetched.Add(int64(limit))
			report := peer.Report{More: true}
			for nth := range limit {
				report.Messages = append(report.Messages, api.Message{Due: time.Unix(int64(placeOf(partition, nth)), 0)})
			}
			return report, nil
		})
		if err != nil {
			t.Fatal(err)
		}
		page := mergePages(reports, api.MaxPage)
		if len(page.Messages) != api.MaxPage || fetched.Load() > 4*messagesPerRound {
			t.Fatalf("%s: the page has %d messages, of %d fetched", name, len(page.Messages), fetched.Load())
		}
		for place, m := range page.Messages {
			if m.Due.Unix() != int64(place) {
				t.Fatalf("%s: message %d of the page is number %d in due order", name, place, m.Due.Unix())
			}
		}
	}
}

func TestAListEndsWhenEveryPageIsCutShort(t *testing.T) {
	reports, err := gatherPages(16, api.MaxPage, func(partition, _ int) (peer.Report, error) {
		return peer.Report{Messages: []api.Message{{Seq: uint64(partition)}}, More: true}, nil
	})
	if page := mergePages(reports, api.MaxPage); err != nil || len(page.Messages) != 1 || !page.More {
		t.Errorf("got %+v and %v, want one message and more", page, err)
	}
}
