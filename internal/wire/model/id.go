package model

import (
	"strconv"
	"strings"
	"time"
)

// Besides the ID that a publisher gives, there are three kinds that delayer makes up:
//
//	#42                           the default ID of the message with sequence 42
//	report@2027-03-04T09:00:00Z   one run of the series "report"
//	was#42-dfx81k2qg0w0           message #42 in an export

// DefaultIDPrefix begins every default ID. No ID that a publisher gives begins with it, except that a retry
// keeps the default ID of its first attempt.
const DefaultIDPrefix = "#"

const portableIDPrefix = "was#"

// DefaultID returns the ID by which the message with the given sequence can always be named.
func DefaultID(seq uint64) string { return DefaultIDPrefix + strconv.FormatUint(seq, 10) }

// IsDefaultID reports whether an ID has the form of a default ID.
func IsDefaultID(id string) bool { return strings.HasPrefix(id, DefaultIDPrefix) }

// Name returns the message's ID, or its default ID if the publisher gave none.
func (m *Message) Name() string {
	if m.ID != "" {
		return m.ID
	}
	return DefaultID(m.Seq)
}

// RunID returns the ID that a delivery of the message carries. For a series that is the ID of the
// next run, and for any other message it is Name.
func (m *Message) RunID() string {
	if m.Series == nil {
		return m.Name()
	}
	return RunID(m.ID, m.Series.Tick)
}

// RunID returns the ID of the run that a series has at the given tick.
func RunID(seriesID string, tick int64) string {
	var buffer [96]byte
	id := append(buffer[:0], seriesID...)
	id = append(id, '@')
	id = time.Unix(0, tick).UTC().AppendFormat(id, time.RFC3339Nano)
	return string(id)
}

// SeriesID returns the part of a run's ID that names its series, or "" if the ID has no @.
func SeriesID(runID string) string {
	at := strings.LastIndexByte(runID, '@')
	if at < 0 {
		return ""
	}
	return runID[:at]
}

// ParseRunID splits a run's ID into its series and its tick. It is more lenient than RunID: the time
// may have any offset, be in lower case, or have a space in place of the T.
func ParseRunID(id string) (seriesID string, tick int64, ok bool) {
	seriesID = SeriesID(id)
	if seriesID == "" {
		return "", 0, false
	}
	text := strings.Replace(id[len(seriesID)+1:], " ", "T", 1)
	at, err := time.Parse(time.RFC3339, strings.ToUpper(text))
	if err != nil || at.Year() < 2000 || at.Year() >= 2200 {
		return "", 0, false
	}
	return seriesID, at.UnixNano(), true
}

// RetriedSeries returns the ID of a series if the message is the retry of one of its runs, and otherwise "".
func (c *Content) RetriedSeries() string {
	if c.RetryOf == nil {
		return ""
	}
	seriesID, tick, isRun := ParseRunID(c.ID)
	if !isRun || c.ID != RunID(seriesID, tick) {
		return ""
	}
	return seriesID
}

// MsgID returns a delivery's Nats-Msg-Id, which is the same whenever any instance sends it. It has the
// deployment's name, the sequence, the time stored and, for a series, the run. The time tells the message
// from one with the same sequence in a log that was deleted or restored.
func (m *Message) MsgID(deployment string) string {
	var buffer [96]byte
	id := append(buffer[:0], deployment...)
	id = append(id, '-')
	id = strconv.AppendUint(id, m.Seq, 10)
	id = append(id, '-')
	id = strconv.AppendInt(id, m.Stored, 36)
	if m.Series != nil {
		id = append(id, '-')
		id = strconv.AppendInt(id, m.Series.Tick, 36)
	}
	return string(id)
}

// PortableID returns an ID that names the message in any deployment. A default ID would name a
// different message there, so a message without an ID gets one made of its sequence and the time
// when it was stored.
func (m *Message) PortableID() string {
	if m.ID != "" && !IsDefaultID(m.ID) {
		return m.ID
	}
	return portableIDPrefix + strconv.FormatUint(m.Seq, 10) + "-" + strconv.FormatInt(m.Stored, 36)
}

// ParsePortableID splits an ID that PortableID made up. For any other ID, ok is false.
func ParsePortableID(id string) (seq uint64, stored int64, ok bool) {
	rest, hasPrefix := strings.CutPrefix(id, portableIDPrefix)
	if !hasPrefix {
		return 0, 0, false
	}
	seqText, storedText, _ := strings.Cut(rest, "-")
	seq, seqErr := strconv.ParseUint(seqText, 10, 64)
	stored, storedErr := strconv.ParseInt(storedText, 36, 64)
	return seq, stored, seqErr == nil && storedErr == nil
}
