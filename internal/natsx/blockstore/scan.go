package blockstore

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/blockkey"
)

// scanOverlap is how many keys of one page of a scan are asked for again with the next page.
const scanOverlap = 1000

// ScanUnusual reads the names of all keys that match a filter, and returns the unusual spellings of
// the wanted targets. The keys of wanted, and of the result, are what Target.Unescaped returns.
func (s Store) ScanUnusual(ctx context.Context, filter string, wanted map[string]bool) (map[string][]string, error) {
	found := map[string][]string{}
	// The server pages by position in the sorted subjects, so a key that leaves the bucket moves the
	// later ones forward. Each page must therefore begin at or before the last subject that was seen.
	lastSeen := ""
	for offset := 0; ; {
		subjects, total, err := s.subjects(ctx, filter, offset)
		if err != nil {
			return nil, err
		}
		if offset > 0 && (len(subjects) == 0 || subjects[0] > lastSeen) {
			offset = max(0, offset-scanOverlap)
			continue
		}
		for _, subject := range subjects {
			if subject <= lastSeen {
				continue
			}
			lastSeen = subject
			key := strings.TrimPrefix(subject, s.kv.Root)
			if unescaped, isUnusual := blockkey.Unusual(key); isUnusual && wanted[unescaped] {
				found[unescaped] = append(found[unescaped], key)
			}
		}
		if offset+len(subjects) >= total {
			return found, nil
		}
		offset += max(1, len(subjects)-scanOverlap)
	}
}

// subjects returns one sorted page of the subjects of the keys that match a filter, and their total.
func (s Store) subjects(ctx context.Context, filter string, offset int) (page []string, total int, err error) {
	type request struct {
		Filter string `json:"subjects_filter"`
		Offset int    `json:"offset"`
	}
	type response struct {
		natsjs.StreamInfo
		Total int              `json:"total"`
		Error *natsjs.APIError `json:"error"`
	}
	subject := provision.APIPrefix(s.js) + "STREAM.INFO." + s.kv.Stream
	reply, err := api.Call[response](ctx, s.js.Conn(), subject, request{Filter: s.kv.Root + filter, Offset: offset})
	if reply.Error != nil {
		err = reply.Error
	}
	if err == nil {
		err = follow.RequireLeader(&reply.StreamInfo)
	}
	if err != nil {
		return nil, 0, fmt.Errorf("listing the keys of bucket %s: %w", s.kv.Name, err)
	}
	return slices.Sorted(maps.Keys(reply.State.Subjects)), reply.Total, nil
}

// Spellings returns the keys that may block a target. If it has too many spellings to try them all, that
// costs a scan. It is a Speller for a program that has no mirror of the bucket.
func (s Store) Spellings(ctx context.Context, target blockkey.Target) ([]string, error) {
	if keys := target.AllKeys(); len(keys) > 0 {
		return keys, nil
	}
	unescaped := target.Unescaped()
	unusual, err := s.ScanUnusual(ctx, target.Filter(), map[string]bool{unescaped: true})
	return append(target.UsualKeys(), unusual[unescaped]...), err
}
