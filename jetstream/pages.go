package jetstream

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/follow"
)

const (
	storeTimeout = 10 * time.Second
	maxPartBytes = 512 << 10
	// partsHeader is on the first part of a page that has several.
	partsHeader = "Delayer-Parts"
)

// ErrMissing means that the stream's leader does not have a page.
var ErrMissing = errors.New("is missing")

// Store is where one partition's checkpoints are.
type Store struct {
	Bodies, Index Pages
	Manifests     Manifests
}

// Store returns a partition's.
func (l *Log) Store(partition int) Store {
	pages := func(s pageStream) Pages { return Pages{l.js, s, l.layout.Names.InPartition(partition, s.token+".")} }
	return Store{pages(l.bodies), pages(l.index), Manifests{l.js, l.index, l.layout.Names.InPartition(partition, manifestToken)}}
}

// Pages are written once and never changed. They are numbered within a file, and deleted with it.
type Pages struct {
	js     natsjs.JetStream
	stream pageStream
	root   string
}

// Page names one.
type Page struct {
	File   string
	Number int
}

func (p Pages) subject(page Page, part int) string {
	return p.root + page.File + "." + strconv.Itoa(page.Number) + "." + strconv.Itoa(part)
}

// Describe names a page for people.
func (p Pages) Describe(page Page) string {
	return "page " + p.subject(page, 0) + " of stream " + p.stream.name
}

// Put stores a page of any size, in parts if need be.
func (p Pages) Put(ctx context.Context, page Page, data []byte) error {
	ctx, stop := context.WithTimeout(ctx, storeTimeout)
	defer stop()
	partBytes := min(maxPartBytes, max(int(p.js.Conn().MaxPayload()/2), 1))
	parts := (len(data) + partBytes - 1) / partBytes
	for part := range parts {
		msg := &nats.Msg{Subject: p.subject(page, part), Data: data[part*partBytes : min((part+1)*partBytes, len(data))]}
		if part == 0 && parts > 1 {
			msg.Header = nats.Header{partsHeader: {strconv.Itoa(parts)}}
		}
		if _, err := p.js.PublishMsg(ctx, msg); err != nil {
			return fmt.Errorf("writing to stream %s: %w", p.stream.name, err)
		}
	}
	return nil
}

// Get returns a page, or ErrMissing.
func (p Pages) Get(ctx context.Context, page Page) ([]byte, error) {
	data, h, err := p.getPart(ctx, p.subject(page, 0))
	parts, _ := strconv.Atoi(h.Get(partsHeader))
	for part := 1; part < parts && err == nil; part++ {
		var more []byte
		more, _, err = p.getPart(ctx, p.subject(page, part))
		data = append(data, more...)
	}
	return data, err
}

// getPart takes a page from any replica, since it cannot be stale. Only the leader may say that there is none.
func (p Pages) getPart(ctx context.Context, subject string) ([]byte, nats.Header, error) {
	briefly, stop := context.WithTimeout(ctx, appendTimeout)
	defer stop()
	if msg, err := p.stream.GetLastMsgForSubject(briefly, subject); err == nil {
		return msg.Data, msg.Header, nil
	}
	stored, err := follow.Get(ctx, p.js, p.stream.name, follow.Which{LastOn: subject})
	if err == nil && stored.Seq == 0 {
		err = ErrMissing
	}
	return stored.Data, parseLeniently(string(stored.Headers)), err
}

// List returns the pages that are stored. While others write or delete, it can leave one out.
func (p Pages) List(ctx context.Context) (map[Page]bool, error) { return p.list(ctx, "*") }

// ListFirst returns only the first of each file, which costs far less.
func (p Pages) ListFirst(ctx context.Context) (map[Page]bool, error) { return p.list(ctx, "0") }

func (p Pages) list(ctx context.Context, number string) (map[Page]bool, error) {
	ctx, stop := context.WithTimeout(ctx, storeTimeout)
	defer stop()
	info, err := p.stream.Info(ctx, natsjs.WithSubjectFilter(p.root+"*."+number+".0"))
	if err == nil {
		err = follow.RequireLeader(info)
	}
	if err != nil {
		return nil, fmt.Errorf("listing stream %s: %w", p.stream.name, err)
	}
	pages := make(map[Page]bool, len(info.State.Subjects))
	for subject := range info.State.Subjects {
		file, digits, _ := strings.Cut(strings.TrimSuffix(strings.TrimPrefix(subject, p.root), ".0"), ".")
		if number, err := strconv.Atoi(digits); err == nil {
			pages[Page{file, number}] = true
		}
	}
	return pages, nil
}

// Delete removes a file's pages.
func (p Pages) Delete(ctx context.Context, file string) error {
	ctx, stop := context.WithTimeout(ctx, storeTimeout)
	defer stop()
	if err := p.stream.Purge(ctx, natsjs.WithPurgeSubject(p.root+file+".>")); err != nil {
		return fmt.Errorf("deleting from stream %s: %w", p.stream.name, err)
	}
	return nil
}
