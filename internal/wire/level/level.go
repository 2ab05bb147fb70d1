// Package level numbers the rules by which the log is read, and lists what differs between them.
//
// Every instance must get the same state from the same log, whatever its version. So a claim names a
// level, and each entry is read by the level that is in force at its place in the log. This version
// reads levels 1 and 2, and writes only level 2.
//
// Each difference between the levels is a method in this file. Other code calls those methods, and does
// not compare levels.
package level

// Level is a format level. Its numbers are stored.
type Level uint8

// The levels.
const (
	// One is the level of the first release.
	One Level = 1
	// Current is the level that this version writes.
	Current Level = 2
)

// StoresRefusalTexts reports whether a refused entry keeps the text that the first release gave it. The
// length of that text counts toward the limits of the index and of the history, so it cannot change.
// Otherwise the entry keeps a reason and its arguments, and the text is made when it is shown.
func (l Level) StoresRefusalTexts() bool { return l == One }

// HasReplyDelivery reports whether Delayer-Delivery may be "reply".
func (l Level) HasReplyDelivery() bool { return l != One }

// HasReleasedGrammar reports whether times, durations, zones, whole numbers and cron expressions are read
// exactly as the first release read them. Otherwise more spellings are accepted, and those that it
// misread are refused.
func (l Level) HasReleasedGrammar() bool { return l == One }

// HasLaterHeaders reports whether the headers that the first release lacked, such as Delayer-Max-Wait, are
// read. Otherwise they are refused as unknown.
func (l Level) HasLaterHeaders() bool { return l != One }

// DeliversTags reports whether a delivery has Delayer-Tags, so that a cancel or a move which is made from a
// delivery's headers must ignore them.
func (l Level) DeliversTags() bool { return l != One }

// SparesImports reports whether Delayer-Import may say that no hold is to catch its message.
func (l Level) SparesImports() bool { return l != One }

// AmendsClaims reports whether an owner can change its settings by repeating its claim in the same epoch.
func (l Level) AmendsClaims() bool { return l != One }

// PutsOffRefusedRuns reports whether a series' run waits alone when the dead-letter stream refuses it.
// Otherwise its whole subject queue backs off.
func (l Level) PutsOffRefusedRuns() bool { return l != One }

// RemovesLargeTagsInSteps reports whether the rows of a large cancel by tag are removed by the records that
// follow it. Otherwise the cancel removes them all.
func (l Level) RemovesLargeTagsInSteps() bool { return l != One }

// TakesEveryCopy reports whether every message that the server copies from a source applies, in a partition
// that has not been told of any reading. Otherwise only the copies of its readings apply.
func (l Level) TakesEveryCopy() bool { return l == One }

// Overrules reports whether this level ignores a claim, or a change of the sources' defaults, that was
// written at another level. An instance of an older version may write those before it notices that it
// has to stop.
func (l Level) Overrules(written Level) bool { return written == One && l != One }
