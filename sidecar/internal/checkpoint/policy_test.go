package checkpoint

import (
	"testing"

	"github.com/cockroachdb/datadriven"
)

var jobNames = map[jobKind]string{
	jobNone:            "nothing",
	jobLoadHistory:     "load the history",
	jobMakeRoom:        "make room",
	jobPrune:           "prune",
	jobWriteUrgently:   "write urgently",
	jobFollowOwner:     "follow the owner",
	jobFindNewest:      "find the newest checkpoint",
	jobWrite:           "write",
	jobWriteAndMerge:   "write and merge",
	jobWriteAndCompact: "write and compact",
}

// TestPolicy runs testdata/policy. Each case names the fields of a status that are set.
func TestPolicy(t *testing.T) {
	chosen := map[jobKind]bool{}
	datadriven.RunTest(t, "testdata/policy", func(t *testing.T, d *datadriven.TestData) string {
		var s status
		fields := map[string]*bool{
			"in-charge":          &s.inCharge,
			"draining":           &s.draining,
			"history-missing":    &s.historyMissing,
			"history-wanted":     &s.historyWanted,
			"dirty":              &s.dirty,
			"memory-high":        &s.memoryHigh,
			"memory-full":        &s.memoryFull,
			"pages-missing":      &s.pagesMissing,
			"repair-due":         &s.repairDue,
			"fell-back":          &s.fellBack,
			"checkpoint-due":     &s.checkpointDue,
			"checkpoint-delayed": &s.checkpointDelayed,
			"sync-paused":        &s.syncPaused,
			"prune-due":          &s.pruneDue,
			"next-owner-loading": &s.nextOwnerLoading,
			"storage-scarce":     &s.storageScarce,
			"compactable":        &s.compactable,
			"storage-low":        &s.storageLow,
			"room-to-gain":       &s.roomToGain,
		}
		for _, arg := range d.CmdArgs {
			field, known := fields[arg.Key]
			if !known {
				d.Fatalf(t, "a status has no field %q", arg.Key)
			}
			*field = true
		}
		s.storageScarce = s.storageScarce || s.storageLow
		next := nextJob(s)
		chosen[next] = true
		return jobNames[next]
	})
	for j, name := range jobNames {
		if !chosen[j] {
			t.Errorf("no case chooses the job %q", name)
		}
	}
}
