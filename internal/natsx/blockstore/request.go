package blockstore

import (
	"cmp"
	"regexp"
	"strconv"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/blockkey"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// The sidecar and the client both check requests with the functions in this file, so a request gets
// the same answer with or without a sidecar. Each error is a *problem.Error.

var validRequestID = regexp.MustCompile(`^[A-Za-z0-9_-]{0,64}$`)

// Change is a request to block or to unblock that has been checked.
type Change struct {
	Target blockkey.Target
	// Key takes the place of Target in a request to delete one key.
	Key string
	// For is how long a new block lasts, in whole seconds. Zero means until it is lifted.
	For       time.Duration
	RequestID string
}

// ParseBlock checks a request to block. subject is the end of the request's subject, or "".
func ParseBlock(d names.Deployment, subject string, r api.BlockRequest) (Change, error) {
	target, err := parseTarget(d, subject, r.ID, r.Tag)
	if err != nil {
		return Change{}, err
	}
	change := Change{Target: target, RequestID: r.RequestID}
	if r.For != "" {
		lifetime, err := header.ParseDuration(header.Trim(r.For))
		if err != nil {
			return Change{}, invalid("for %s: %v", problem.Quote(r.For), err)
		}
		if lifetime <= 0 {
			return Change{}, invalid("for %s: use a duration above zero, or leave it out", problem.Quote(r.For))
		}
		change.For = (lifetime + time.Second - 1).Truncate(time.Second)
	}
	return change, checkRequestID(r.RequestID)
}

// ParseUnblock checks a request to unblock. subject is as for ParseBlock.
func ParseUnblock(d names.Deployment, subject string, r api.UnblockRequest) (Change, error) {
	if r.Key == "" {
		target, err := parseTarget(d, subject, r.ID, r.Tag)
		return Change{Target: target, RequestID: r.RequestID}, cmp.Or(err, checkRequestID(r.RequestID))
	}
	if subject != "" || r.ID != "" || r.Tag != "" {
		return Change{}, invalid("key %s: give a key alone, with no subject, ID or tag", problem.Quote(r.Key))
	}
	key := header.Trim(r.Key)
	if err := blockkey.CheckStorable(key); err != nil {
		return Change{}, invalid("%v", err)
	}
	return Change{Key: key, RequestID: r.RequestID}, checkRequestID(r.RequestID)
}

func parseTarget(d names.Deployment, subject, id, tag string) (target blockkey.Target, err error) {
	switch {
	case tag != "" && (subject != "" || id != ""):
		return target, invalid("tag %s: the block of a tag covers every subject; give no subject or ID with it",
			problem.Quote(tag))
	case tag != "":
		target, err = blockkey.ForTag(tag)
	case subject == "":
		return target, invalid("give a tag, or a subject and an ID")
	default:
		if refusal := d.CheckTarget(subject); refusal != nil {
			return target, refusal
		}
		target, err = blockkey.ForID(subject, id)
	}
	if err != nil {
		return target, invalid("%v", err)
	}
	return target, nil
}

func checkRequestID(id string) error {
	if !validRequestID.MatchString(id) {
		return invalid("request_id %s: use up to 64 letters, digits, - and _", problem.Quote(id))
	}
	return nil
}

// PageQuery is a request for a page of blocks that has been checked.
type PageQuery struct {
	After uint64
	Limit int
}

// ParseList checks a request for a page of blocks.
func ParseList(r api.ListBlocksRequest) (PageQuery, error) {
	query := PageQuery{Limit: cmp.Or(r.Limit, api.DefaultPage)}
	if query.Limit < 1 || query.Limit > api.MaxPage {
		return query, invalid(`limit %d: use 1 to %d, and "after" for more`, query.Limit, api.MaxPage)
	}
	after, err := strconv.ParseUint(cmp.Or(header.Trim(r.After), "0"), 10, 63)
	if err != nil {
		return query, invalid(`after %s: use the "next" of the page before`, problem.Quote(r.After))
	}
	query.After = after
	return query, nil
}

func invalid(format string, args ...any) error {
	return problem.New(api.Malformed, format, args...)
}
