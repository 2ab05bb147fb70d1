package stall

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/natsx/denial"
)

const (
	// denialLasts is how long a denial may explain a request that got no answer. It is a little above the
	// usual timeout of a request.
	denialLasts = 12 * time.Second
	// maxDenials is how many subjects are remembered.
	maxDenials = 8
)

// denials remembers what the server has lately denied a connection. The Board's lock guards it.
//
// A connection shows only its last error, so a denial can be missed. Work that has stalled is denied again
// at each try, so its own denial is seen in the end.
type denials struct {
	conn      *nats.Conn
	inboxes   string
	lastError error
	seenAt    map[denial.Denial]time.Time
}

func newDenials(conn *nats.Conn) denials {
	return denials{
		conn:      conn,
		inboxes:   cmp.Or(conn.Opts.InboxPrefix, "_INBOX") + ".",
		lastError: conn.LastError(),
		seenAt:    map[denial.Denial]time.Time{},
	}
}

// poll looks at the connection's last error.
func (d *denials) poll(now time.Time) {
	err := d.conn.LastError()
	denied, isDenial := denial.Parse(err)
	isNew := !errors.Is(err, d.lastError)
	d.lastError = err
	// The inbox for replies is subscribed to only once, and no request can be answered after its denial.
	isInbox := denied.Subscribe && strings.HasPrefix(denied.Subject, d.inboxes)
	switch {
	case isInbox:
		denied.Subject = d.inboxes + ">"
	case isDenial && isNew && !denied.Subscribe:
		denied.Subject = asPermission(denied.Subject)
	default:
		return
	}
	d.forgetOld(now)
	if _, isKnown := d.seenAt[denied]; isKnown || len(d.seenAt) < maxDenials {
		d.seenAt[denied] = now
	}
}

func (d *denials) forgetOld(now time.Time) {
	maps.DeleteFunc(d.seenAt, func(_ denial.Denial, at time.Time) bool { return now.Sub(at) > denialLasts })
}

// recent returns the denials that may explain a failure, sorted by subject.
func (d *denials) recent(now time.Time) []denial.Denial {
	d.forgetOld(now)
	return slices.SortedFunc(maps.Keys(d.seenAt), func(a, b denial.Denial) int {
		return cmp.Compare(a.Subject, b.Subject)
	})
}

// asPermission replaces the tokens that differ from one try to the next, such as a consumer's name, with ">".
func asPermission(subject string) string {
	if strings.HasPrefix(subject, "_") {
		root, _, _ := strings.Cut(subject, ".")
		return root + ".>"
	}
	for _, root := range []string{"$JS.FC.", "$JS.ACK."} {
		if strings.HasPrefix(subject, root) {
			return root + ">"
		}
	}
	// Each of these is followed by the name of a stream or a bucket.
	for _, api := range []string{"$KV.", ".CONSUMER.CREATE.", ".CONSUMER.DELETE.", ".CONSUMER.MSG.NEXT.", ".DIRECT.GET."} {
		before, after, found := strings.Cut(subject, api)
		if name, _, hasMore := strings.Cut(after, "."); found && hasMore {
			return before + api + name + ".>"
		}
	}
	return subject
}
