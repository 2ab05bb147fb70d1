package fuzz

import (
	"bytes"
	"errors"
	"io"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/nats-delayer/delayer/internal/testutil/fuzzing"
	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/transfer"
	"github.com/nats-delayer/delayer/tracker"
)

const maxPayload = 1 << 20

func readLines(from io.Reader) (batches []*transfer.Batch, flaws []string) {
	reader := transfer.NewReader(from, transfer.Rules{MaxPayload: maxPayload, Allowed: deployment.CheckTarget})
	for batch := range reader.Batches() {
		batches = append(batches, batch)
	}
	return batches, reader.Flaws
}

func FuzzImportLines(f *testing.F) {
	seed(f,
		`{"delayer_export":1,"name":"DELAYER"}`+"\n"+`{"subject":"a.b","id":"x","due":"2027-03-04T15:00:00Z","scheduled":"2027-03-04T14:45:00Z","body":"hello"}`+"\n"+`{"delayer_export_end":1}`,
		"\uFEFF"+`{"subject":"a","in":"15m","tags":["x",7],"headers":{"A":"b","C":["d"]},"body":{"to":7}}`+"\r\n\r\n[1]",
		`{"subject":"a","id":"s","cron":"@daily","time_zone":"UTC","count":3,"missed":"all","run":"2027-03-05T00:00:00Z","at":"2027-03-05T00:00:00Z"}`,
		`{"subject":"a","in":"1s","body_base64":"AP8=","headers_base64":{"A":["/w=="]}}`, `{"subjcet":"a"}`, `{"delayer_export":2}`, "\xff\xfe{\x00}\x00", "\x1f\x8b",
	)
	f.Fuzz(func(t *testing.T, text string) {
		var batches []*transfer.Batch
		var flaws []string
		fuzzing.Within(t, 2000*len(text), func() { batches, flaws = readLines(strings.NewReader(text)) })
		for _, flaw := range flaws {
			fuzzing.OneLine(t, flaw)
		}
		if !fuzzing.Refused(t, batches[len(batches)-1].Err) {
			t.Fatal("the last batch does not say why it is the last")
		}
		again, _ := readLines(strings.NewReader(text))
		for i, batch := range batches {
			if batch.Receipt != again[i].Receipt {
				t.Fatal("a second import would not be known")
			}
			for _, bad := range batch.Bad {
				fuzzing.OneLine(t, bad.Error)
			}
			for _, m := range batch.Messages {
				c, refusal := header.Parse(unpacked(m.Header), true, time.Now())
				if refusal != nil || !c.Schedules() || c.Imported == nil || len(c.CancelIDs)+len(c.CancelTags) > 0 || deployment.CheckTarget(m.Target) != nil {
					t.Fatalf("%q is accepted, and is to the sidecar %+v (%v)", m, c, refusal)
				}
			}
		}
	})
}

// FuzzExportThenImport takes any message that the log would.
func FuzzExportThenImport(f *testing.F) {
	f.Add("a.b", "order-42", "eu,x", "Mine:1\nMine:2\n", []byte("hello"))
	f.Add("é", `"delayer_export":1`, "", "A:\xff\nB:\n", []byte{0, 255})
	f.Add("a", "id", "x, \uFEFFy", "", []byte{})
	f.Add("a\u00a0", "id", "", "", []byte{})
	f.Add("a", "<\u2028>", "\\", "", []byte(`{"delayer_export_end":1}`))
	f.Fuzz(func(t *testing.T, subject, id, tags, packed string, body []byte) {
		h := unpacked(packed)
		for name := range h {
			if !header.IsUsers(name) {
				delete(h, name)
			}
		}
		users := header.Pack(h)
		h[header.In], h[header.ID], h[header.Tags] = []string{"1h"}, []string{id}, []string{tags}
		sent, refusal := header.Parse(h, true, now)
		if refusal != nil || sent.ID == "" || deployment.CheckTarget(subject) != nil || len(packed)+len(body) > maxPayload/2 {
			return
		}
		var file bytes.Buffer
		w, err := transfer.NewWriter(&file, "DELAYER", now)
		m := tracker.Message{Subject: subject, Seq: 1, Stored: now.UnixNano(), Due: sent.Due.UnixNano(), Content: tracker.Content{ID: sent.ID, Tags: sent.Tags}}
		if err = errors.Join(err, w.Write(&m, &codec.Body{Header: users, Data: body}), w.End()); err != nil {
			t.Fatal(err)
		}
		batches, flaws := readLines(&file)
		if len(batches[0].Messages) != 1 || len(flaws) > 0 {
			t.Fatalf("it is refused: %v %v", batches[0].Bad, flaws)
		}
		got := batches[0].Messages[0]
		h = unpacked(got.Header)
		c, _ := header.Parse(h, true, now)
		header.Remove(h, header.ID, header.At, header.Tags, header.Import)
		if got.Target != subject || c.ID != sent.ID || !reflect.DeepEqual(c.Tags, sent.Tags) || !c.Due.Equal(sent.Due) || !bytes.Equal(got.Data, body) || !reflect.DeepEqual(h, unpacked(users)) {
			t.Fatalf("it came back as %q", got)
		}
	})
}
