package transfer

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/internal/wire/names"
)

// readAll returns the lines that are meant to be messages, and every problem with the input.
func readAll(input string) (parsed []parsedLine, wrong string) {
	r := NewReader(strings.NewReader(input), Rules{MaxPayload: 1024, Allowed: names.CheckSubject})
	for {
		next, err := r.next()
		if errors.Is(err, io.EOF) {
			return parsed, wrong + strings.Join(r.Flaws, "\n")
		}
		if err != nil {
			return parsed, wrong + err.Error()
		}
		parsed = append(parsed, next)
		if next.problem != nil {
			wrong += fmt.Sprintf("line %d: %v\n", next.number, next.problem)
		}
	}
}

func TestALineIsReadAsPeopleWriteIt(t *testing.T) {
	parsed, wrong := readAll(` {"Subject":" a ","ID":42,"at":1900000000,"tags":"x, y",` +
		`"headers":{"One":1,"Two":["b","a"]},"body":[1, 2],"jitter":null}`)
	if wrong != "" {
		t.Fatal(wrong)
	}
	message := parsed[0].message
	got := fmt.Sprintf("%s %s %q", message.Target, message.Data, slices.Sorted(strings.Lines(message.Header)))
	want := `a [1, 2] ["Delayer-At:1900000000\n" "Delayer-Id:42\n" "Delayer-Import:0\n" "Delayer-Tags:x, y\n" ` +
		`"One:1\n" "Two:a\n" "Two:b\n"]`
	if got != want {
		t.Fatalf("got %s", got)
	}
}

func TestABadLineIsNamedWithItsCauseAndTheNextIsRead(t *testing.T) {
	const start = `{"subject":"a","in":"1h",`
	for line, want := range map[string]string{
		`[{"subject":"a"}]`:                               "is not a JSON object",
		`{"subject":"a",`:                                 "not valid JSON",
		start + `"id":"x"},`:                              "more text follows",
		`{"in":"1h"}`:                                     `no "subject"`,
		`{"subject":"a.*","in":"1h"}`:                     "no wildcard",
		`{"subject":"a"}`:                                 "no due time; add in, such as 15m, or at",
		`{"subject":"a","in":60}`:                         "no unit",
		`{"subject":"a","at":"03/04/2027"}`:               "year first",
		`{"subject":"a","at":"1","due":"2"}`:              "keep one",
		`{"subject":"a","cron":"@daily"}`:                 "a series needs an ID",
		`{"subject":"a","cron":"@daily","id":"#1"}`:       "a series needs an ID",
		start + `"boddy":""}`:                             "the nearest is body",
		start + `"id":{}}`:                                `"id" cannot be a JSON object`,
		start + "\"id\":\"\xe9\"}":                        "not UTF-8",
		start + `"body":"x","body_base64":"eA=="}`:        "keep one",
		start + `"body_base64":"!"}`:                      "base64",
		start + `"headers":{"delayer-cancel":"x"}}`:       "never delivered",
		start + `"headers":{"Nats-Msg-Id":"x"}}`:          "never delivered",
		start + `"headers":{"A:B":"x"}}`:                  "cannot publish this name",
		start + `"headers":{"A":"x\nDelayer-Cancel:y"}}`:  "line break",
		start + `"run":"2030-01-01T00:00:00Z"}`:           "next run of a series",
		start + `"scheduled":"yesterday"}`:                "not a time",
		start + `"body":"` + strings.Repeat("x", 100_000): "longer than 8192 bytes",
	} {
		parsed, wrong := readAll("\n" + line + "\n" + start + `"id":"next"}`)
		isNamed := strings.HasPrefix(wrong, "line 2: ") && strings.Contains(wrong, want)
		nextIsRead := len(parsed) == 2 && parsed[1].problem == nil && parsed[1].number == 3
		if !isNamed || !nextIsRead {
			t.Errorf("%.80s: got %d lines and %s", line, len(parsed), wrong)
		}
	}
}

func exportOfTwo(t *testing.T) string {
	t.Helper()
	var out bytes.Buffer
	w, err := NewWriter(&out, CurrentFormat, "DELAYER", time.Now())
	for seq := range uint64(2) {
		m := model.Message{Subject: "a", Seq: 1 + seq, Stored: time.Now().UnixNano(), Due: time.Now().UnixNano()}
		body := codec.Body{Header: header.Pack(map[string][]string{"delayer_export": {"2"}})}
		err = errors.Join(err, w.WritePage(&codec.ExportPage{Messages: []model.Message{m}, Bodies: []codec.Body{body}}))
	}
	if err := errors.Join(err, w.End()); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestAnIncompleteExportIsReported(t *testing.T) {
	export := exportOfTwo(t)
	if parsed, wrong := readAll(export + "\uFEFF" + export); len(parsed) != 4 || wrong != "" {
		t.Fatalf("two joined: got %d lines and %s", len(parsed), wrong)
	}
	for end := range len(export) - 1 {
		if _, wrong := readAll(export[:end]); wrong == "" {
			t.Errorf("the first %d bytes were accepted as a complete export", end)
		}
	}
	lines := slices.Collect(strings.Lines(export))
	for input, want := range map[string]string{
		lines[0] + lines[2] + lines[3]:                   "had 2 messages, and it has 1",
		lines[2] + lines[3]:                              "first line is missing",
		lines[0] + lines[1] + export:                     "begins on line 1 is cut short",
		`{"delayer_export":3,"name":[]}` + "\n" + export: "format 3, and this delayer reads up to 2",
	} {
		if _, wrong := readAll(input); !strings.Contains(wrong, want) {
			t.Errorf("want %q, got %q", want, wrong)
		}
	}
}

func TestACompressedFileIsReported(t *testing.T) {
	if parsed, wrong := readAll("\x1f\x8b\x08\x00\n\xff\n"); parsed != nil || !strings.Contains(wrong, "gunzip") {
		t.Fatalf("got %d lines and %s", len(parsed), wrong)
	}
}
