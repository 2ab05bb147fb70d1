package tracker

// Limits on memory go by weights: about the bytes that a thing takes, but the same on every instance.

func rowWeight(r *Row) int64 {
	weight := 112 + len(r.ID) + faultBytes(r.Fault)
	for _, tag := range r.Tags {
		weight += 32 + len(tag)
	}
	if r.Series != nil {
		weight += 16 + len(r.Series.Cron) + len(r.Series.Zone)
	}
	return int64(weight)
}

func laneWeight(subject string) int64 { return int64(208 + len(subject)) }

func holdWeight(key holdKey) int64 { return int64(192 + len(key.subject) + len(key.text)) }

// endingWeight takes the bytes of the ending's texts.
func endingWeight(textBytes int) int64 { return int64(32 + textBytes) }

func faultBytes(f *Fault) int {
	if f == nil {
		return 0
	}
	return len(f.Code) + len(f.Text)
}

// Weight is about how many bytes the messages that have not ended and the holds take.
func (t *Partition) Weight() int64 { return t.weight + t.queue.weight + t.holds.weight }

// HasRoom reports whether the limit on the weight admits an entry that schedules, holds, or both. It
// always admits a message that replaces another.
func (t *Partition) HasRoom(subject, id string, schedules, holds bool) bool {
	return t.Weight() < t.claim.IndexLimit || !holds && (!schedules || id != "" && t.named(subject, id) != nil)
}
