package fuzz

import (
	"bytes"
	"io"
	"maps"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/nats-delayer/delayer/internal/testutil/fuzzing"
	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/internal/wire/transfer"
)

const maxPayload = 1 << 20

// readImportFile reads a file as "delayer import" does. The flaws are about the file as a whole.
func readImportFile(file io.Reader) (batches []*transfer.Batch, flaws []string) {
	reader := transfer.NewReader(file, transfer.Rules{MaxPayload: maxPayload, Allowed: deployment.CheckTarget})
	for batch := range reader.Batches() {
		batches = append(batches, batch)
	}
	return batches, reader.Flaws
}

// FuzzImportLines checks that any file is read in the same way twice, that its errors are fit to
// print, and that the sidecar would accept each message that the reader accepts.
func FuzzImportLines(f *testing.F) {
	addSeeds(f,
		`{"delayer_export":1,"name":"DELAYER"}`+"\n"+
			`{"subject":"a.b","id":"x","due":"2027-03-04T15:00:00Z","scheduled":"2027-03-04T14:45:00Z","body":"hello"}`+"\n"+
			`{"delayer_export_end":1}`,
		"\uFEFF"+`{"subject":"a","in":"15m","tags":["x",7],"headers":{"A":"b","C":["d"]},"body":{"to":7}}`+"\r\n\r\n[1]",
		`{"subject":"a","id":"s","cron":"@daily","time_zone":"UTC","count":3,"missed":"all",`+
			`"run":"2027-03-05T00:00:00Z","at":"2027-03-05T00:00:00Z"}`,
		`{"subject":"a","in":"1s","body_base64":"AP8=","headers_base64":{"A":["/w=="]}}`,
		`{"subjcet":"a"}`,
		`{"delayer_export":3}`,
		`{"delayer_export":2}`+"\n"+`{"processors":{"text":"processors: []"}}`+"\n"+`{"pause":{"subject":">"}}`+"\n"+
			`{"block":{"key":"block.tag.a","until":"2127-03-04 15:00:00Z"}}`+"\n"+
			`{"hold":{"tag":7,"until":"2127-03-04T15:00:00Z"}}`+"\n"+
			`{"sent_run":{"subject":"a","id":"s@2127-03-04T15:00:00+01:00","until":"2127-04-04T15:00:00Z"}}`,
		"\xff\xfe{\x00}\x00",
		"\x1f\x8b",
	)
	f.Fuzz(func(t *testing.T, text string) {
		var batches []*transfer.Batch
		var flaws []string
		fuzzing.Within(t, 2000*len(text), func() { batches, flaws = readImportFile(strings.NewReader(text)) })
		for _, flaw := range flaws {
			fuzzing.OneLine(t, flaw)
		}
		if !fuzzing.Refused(t, batches[len(batches)-1].Err) {
			t.Fatal("the last batch does not say why it is the last")
		}

		again, _ := readImportFile(strings.NewReader(text))
		for i, batch := range batches {
			if batch.Receipt != again[i].Receipt {
				t.Fatal("the receipts differ, so a second import of the file would not be recognized")
			}
			for _, bad := range batch.Bad {
				fuzzing.OneLine(t, bad.Error)
			}
			for _, control := range batch.Controls {
				if err := transfer.CheckControl(&control); err != nil || len(batch.Messages) > 0 {
					t.Fatalf("the reader accepts %+v, which the sidecar would not take (%v)", control, err)
				}
			}
			for _, message := range batch.Messages {
				command, refusal := header.Parse(unpackHeaders(message.Header), true, time.Now())
				accepted := refusal == nil && deployment.CheckTarget(message.Target) == nil
				onlySchedules := command.Schedules() && len(command.CancelIDs)+len(command.CancelTags) == 0
				if !accepted || !onlySchedules || command.Imported == nil {
					t.Fatalf("the reader accepts %q, which the sidecar reads as %+v (%v)", message, command, refusal)
				}
			}
		}
	})
}

// FuzzExportThenImport checks that any message that the log would accept is unchanged by an export
// and an import.
func FuzzExportThenImport(f *testing.F) {
	f.Add("a.b", "order-42", "eu,x", "Mine:1\nMine:2\n", []byte("hello"))
	f.Add("é", `"delayer_export":1`, "", "A:\xff\nB:\n", []byte{0, 255})
	f.Add("a", "id", "x, \uFEFFy", "", []byte{})
	f.Add("a\u00a0", "id", "", "", []byte{})
	f.Add("a", "<\u2028>", "\\", "", []byte(`{"delayer_export_end":1}`))
	f.Fuzz(func(t *testing.T, subject, id, tags, packed string, body []byte) {
		headers := unpackHeaders(packed)
		maps.DeleteFunc(headers, func(name string, _ []string) bool { return !header.IsUsers(name) })
		userHeaders := header.Pack(headers)
		headers[header.In] = []string{"1h"}
		headers[header.ID] = []string{id}
		headers[header.Tags] = []string{tags}
		sent, refusal := header.Parse(headers, true, now)
		accepted := refusal == nil && deployment.CheckTarget(subject) == nil
		if !accepted || sent.ID == "" || len(packed)+len(body) > maxPayload/2 {
			return
		}

		message := model.Message{
			Subject: subject,
			Seq:     1,
			Stored:  now.UnixNano(),
			Due:     sent.Due.UnixNano(),
			Content: model.Content{ID: sent.ID, Tags: sent.Tags},
		}
		file := exportOne(t, &message, &codec.Body{Header: userHeaders, Data: body})
		batches, flaws := readImportFile(file)
		if len(batches[0].Messages) != 1 || len(flaws) > 0 {
			t.Fatalf("the import refuses the message: %v %v", batches[0].Bad, flaws)
		}

		got := batches[0].Messages[0]
		gotHeaders := unpackHeaders(got.Header)
		command, _ := header.Parse(gotHeaders, true, now)
		header.Remove(gotHeaders, header.ID, header.At, header.Tags, header.Import)
		sameSchedule := command.ID == sent.ID && reflect.DeepEqual(command.Tags, sent.Tags) && command.Due.Equal(sent.Due)
		sameContent := bytes.Equal(got.Data, body) && reflect.DeepEqual(gotHeaders, unpackHeaders(userHeaders))
		if got.Target != subject || !sameSchedule || !sameContent {
			t.Fatalf("the message came back as %q", got)
		}
	})
}

// exportOne returns an export file that holds one message.
func exportOne(t *testing.T, message *model.Message, body *codec.Body) io.Reader {
	var file bytes.Buffer
	writer, err := transfer.NewWriter(&file, transfer.CurrentFormat, "DELAYER", now)
	if err != nil {
		t.Fatal(err)
	}
	page := &codec.ExportPage{Messages: []model.Message{*message}, Bodies: []codec.Body{*body}}
	if err := writer.WritePage(page); err != nil {
		t.Fatal(err)
	}
	if err := writer.End(); err != nil {
		t.Fatal(err)
	}
	return &file
}
