package checkpoint

// jobKind names one piece of a Checkpointer's background work.
type jobKind uint8

const (
	jobNone jobKind = iota
	// jobLoadHistory reads the history, which every other job needs.
	jobLoadHistory
	// jobMakeRoom frees all the storage that it can, without waiting for checkpoints to age.
	jobMakeRoom
	// jobPrune deletes the checkpoints that are older than TrimAfter.
	jobPrune
	// jobWriteUrgently writes a checkpoint that the partition cannot do without.
	jobWriteUrgently
	// jobFollowOwner adopts the owner's newest checkpoint, in place of writing one.
	jobFollowOwner
	// jobFindNewest adopts the newest checkpoint, to learn whether a missing page was only pruned.
	jobFindNewest
	// jobWrite writes a checkpoint, if there is anything to write.
	jobWrite
	// jobWriteAndMerge does so too, and also merges small segments.
	jobWriteAndMerge
	// jobWriteAndCompact does so too, and also rewrites a segment without its rows that are gone.
	jobWriteAndCompact
)

// status is everything that the choice of the next job depends on.
type status struct {
	// inCharge is set if this instance owns the partition, or if no instance does.
	inCharge bool
	// draining is set while the partition is being handed over.
	draining bool

	// historyMissing is set until the history has been read. historyWanted is set if, in
	// addition, someone waits for it.
	historyMissing bool
	historyWanted  bool

	// dirty is set if the log has gone on since the last checkpoint.
	dirty bool
	// memoryHigh is set if the bodies in memory call for a checkpoint. At memoryFull, the partition has
	// stopped reading the log.
	memoryHigh bool
	memoryFull bool
	// pagesMissing is set if a fetch did not find its page.
	pagesMissing bool
	// repairDue is set if this instance is to write a segment again that has lost a page.
	repairDue bool
	// fellBack is set if the store is based on an earlier checkpoint than the newest.
	fellBack bool

	// checkpointDue is set from the start of an interval until its checkpoint is started.
	// checkpointDelayed is set while that checkpoint should wait a little.
	checkpointDue     bool
	checkpointDelayed bool
	// syncPaused is set for a while after a checkpoint was tried, so that it is not tried again at once.
	syncPaused bool

	pruneDue bool
	// nextOwnerLoading is set while another instance may be loading a checkpoint, to take over.
	nextOwnerLoading bool

	// storageScarce and storageLow are set from that Pressure on. Storage is also low if the partition's record
	// or checkpoint was refused for lack of room.
	storageScarce bool
	storageLow    bool
	// compactable is set if rewriting a segment would free storage.
	compactable bool
	// roomToGain is set if making room now could free something that the last try did not.
	roomToGain bool
}

// idle reports whether nothing calls for a job. Even the history is left unread then.
func (s status) idle() bool {
	return !s.checkpointDue && !s.pruneDue && !s.storageScarce && !s.historyWanted && !s.memoryHigh &&
		!s.pagesMissing && !s.repairDue
}

// nextJob is the checkpoint policy. The cases are in order of priority.
func nextJob(s status) jobKind {
	// After a fall back, pruning would delete the very checkpoint that the store is based on.
	mayDelete := s.inCharge && !s.fellBack
	intervalReady := s.checkpointDue && (!s.checkpointDelayed || s.draining)

	switch {
	case s.idle():
		return jobNone
	case s.historyMissing:
		return jobLoadHistory

	case mayDelete && s.storageScarce && s.roomToGain:
		return jobMakeRoom
	case mayDelete && s.pruneDue && !s.nextOwnerLoading:
		return jobPrune

	case s.syncPaused:
		return jobNone
	// Even a standby writes when its memory is full. That keeps it in its bounds before it can claim.
	case s.memoryFull, s.inCharge && s.fellBack, s.repairDue:
		return jobWriteUrgently
	case !s.inCharge:
		return jobFollowOwner
	case s.pagesMissing:
		return jobFindNewest

	// A segment and many new bodies together might not fit in the room that is left.
	case s.storageLow && s.compactable && !s.memoryHigh && !s.draining:
		return jobWriteAndCompact
	case s.memoryHigh, s.storageLow && s.dirty, intervalReady:
		// Merging takes time and storage, so it is done once in an interval, and only if both can be spared.
		if s.checkpointDue && !s.draining && !s.storageLow {
			return jobWriteAndMerge
		}
		return jobWrite
	}
	return jobNone
}
