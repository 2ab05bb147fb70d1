package sourcing

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/nats-delayer/delayer/internal/natsx/streams"
)

// noticeFor is how long a notice is a problem in the status.
const noticeFor = time.Hour

// noticeKind is stored.
type noticeKind string

const (
	noticeMissed    noticeKind = "missed"
	noticeLoop      noticeKind = "loop"
	noticeUnchecked noticeKind = "unchecked"
)

// notice tells an operator of something that has happened to a source, and that cannot be undone.
type notice struct {
	Text string    `json:"text"`
	At   time.Time `json:"at"`
}

// These are the causes for which messages are missed. Each has a place for the stream's name.
const (
	causeRemoved  = "stream %s removed them before they were read; publish them again, and have it keep messages longer"
	causeReplaced = "stream %s was deleted or restored before they were read"
	causeDenied   = "the log dropped them, as it does when a Nats-Msg-Id repeats, and the sidecar may not fetch " +
		"them from stream %s"
)

// miss counts messages that will never be taken.
func (r *round) miss(p *pass, state *streams.Origin, missed uint64, cause string) {
	if missed == 0 {
		return
	}
	heir := r.heir(p)
	heir.Missed += missed
	howMany := fmt.Sprint(heir.Missed)
	if !takesAll(p, state) {
		howMany = fmt.Sprintf("up to %d, which counts other subjects too", heir.Missed)
	}
	r.notify(heir, noticeMissed, "it has missed messages ("+howMany+"): "+fmt.Sprintf(cause, p.Source.Stream))
}

// notify replaces a source's notice of one kind. It logs at most one notice of the kind each minute.
func (r *round) notify(wanted *wantedSource, kind noticeKind, text string) {
	now := r.now.UTC()
	if !wanted.Notices[kind].At.Truncate(time.Minute).Equal(now.Truncate(time.Minute)) {
		r.Logger.Warn("a source has a problem", "source", wanted.String(), "problem", text)
	}
	if wanted.Notices == nil {
		wanted.Notices = map[noticeKind]notice{}
	}
	wanted.Notices[kind] = notice{Text: text, At: now}
}

// recentNotices returns the texts of the notices that are still shown.
func (w *wantedSource) recentNotices(now time.Time) []string {
	var texts []string
	for _, kind := range slices.Sorted(maps.Keys(w.Notices)) {
		if n := w.Notices[kind]; now.Sub(n.At) < noticeFor {
			texts = append(texts, n.Text+" (last at "+n.At.Format(time.RFC3339)+")")
		}
	}
	return texts
}
