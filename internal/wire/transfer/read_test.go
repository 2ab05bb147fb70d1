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
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/tracker"
)

// readAll returns the items, and all that is wrong with the input.
func readAll(input string) (items []parsedLine, wrong string) {
	r := NewReader(strings.NewReader(input), Rules{MaxPayload: 1024, Allowed: names.CheckSubject})
	for {
		item, err := r.next()
		if errors.Is(err, io.EOF) {
			return items, wrong + strings.Join(r.Flaws, "\n")
		} else if err != nil {
			return items, wrong + err.Error()
		}
		if items = append(items, item); item.Problem != nil {
			wrong += fmt.Sprintf("line %d: %v\n", item.Line, item.Problem)
		}
	}
}

func TestALineIsReadAsPeopleWriteIt(t *testing.T) {
	items, wrong := readAll(` {"Subject":" a ","ID":42,"at":1900000000,"tags":"x, y","headers":{"One":1,"Two":["b","a"]},"body":[1, 2],"jitter":null}`)
	if wrong != "" {
		t.Fatal(wrong)
	}
	got := fmt.Sprintf("%s %s %q", items[0].Target, items[0].Data, slices.Sorted(strings.Lines(items[0].Header)))
	if want := `a [1, 2] ["Delayer-At:1900000000\n" "Delayer-Id:42\n" "Delayer-Import:0\n" "Delayer-Tags:x, y\n" "One:1\n" "Two:a\n" "Two:b\n"]`; got != want {
		t.Fatalf("got %s", got)
	}
}

func TestABadLineIsNamedWithItsCauseAndTheNextIsRead(t *testing.T) {
	const start = `{"subject":"a","in":"1h",`
	for line, want := range map[string]string{
		`[{"subject":"a"}]`:                               "is not a JSON object",
		`{"subject":"a",`:                                 "not valid JSON",
		start + `"id":"x"},`:                              "more follows",
		`{"in":"1h"}`:                                     `no "subject"`,
		`{"subject":"a.*","in":"1h"}`:                     "no wildcard",
		`{"subject":"a"}`:                                 "no due time: add in",
		`{"subject":"a","in":60}`:                         "no unit",
		`{"subject":"a","at":"03/04/2027"}`:               "year first",
		`{"subject":"a","at":"1","due":"2"}`:              "keep one",
		`{"subject":"a","cron":"@daily"}`:                 "a series needs a name",
		`{"subject":"a","cron":"@daily","id":"#1"}`:       "a series needs a name",
		start + `"boddy":""}`:                             `nearest known one, "body"`,
		start + `"id":{}}`:                                `"id" cannot be a JSON object`,
		start + "\"id\":\"\xe9\"}":                        "not UTF-8",
		start + `"body":"x","body_base64":"eA=="}`:        "keep one",
		start + `"body_base64":"!"}`:                      "base64",
		start + `"headers":{"delayer-cancel":"x"}}`:       "never delivered",
		start + `"headers":{"Nats-Msg-Id":"x"}}`:          "never delivered",
		start + `"headers":{"A:B":"x"}}`:                  "cannot be passed on",
		start + `"headers":{"A":"x\nDelayer-Cancel:y"}}`:  "line break",
		start + `"run":"2030-01-01T00:00:00Z"}`:           "next run of a series",
		start + `"scheduled":"yesterday"}`:                "not a time",
		start + `"body":"` + strings.Repeat("x", 100_000): "longer than 8192 bytes",
	} {
		items, wrong := readAll("\n" + line + "\n" + start + `"id":"next"}`)
		if !strings.HasPrefix(wrong, "line 2: ") || !strings.Contains(wrong, want) || len(items) != 2 || items[1].Problem != nil || items[1].Line != 3 {
			t.Errorf("%.80s: got %d items and %s", line, len(items), wrong)
		}
	}
}

func exportOfTwo(t *testing.T) string {
	t.Helper()
	var out bytes.Buffer
	w, err := NewWriter(&out, "DELAYER", time.Now())
	for seq := range uint64(2) {
		m := &tracker.Message{Subject: "a", Seq: 1 + seq, Stored: time.Now().UnixNano(), Due: time.Now().UnixNano()}
		err = errors.Join(err, w.Write(m, &codec.Body{Header: header.Pack(map[string][]string{"delayer_export": {"2"}})}))
	}
	if err := errors.Join(err, w.End()); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestNoPartOfAnExportPassesForAllOfIt(t *testing.T) {
	export := exportOfTwo(t)
	if items, wrong := readAll(export + "\uFEFF" + export); len(items) != 4 || wrong != "" {
		t.Fatalf("two joined: got %d items and %s", len(items), wrong)
	}
	for end := range len(export) - 1 {
		if _, wrong := readAll(export[:end]); wrong == "" {
			t.Errorf("its first %d bytes pass", end)
		}
	}
	lines := slices.Collect(strings.Lines(export))
	for input, want := range map[string]string{
		lines[0] + lines[2] + lines[3]:                   "had 2 messages, and it has 1",
		lines[2] + lines[3]:                              "first line is missing",
		lines[0] + lines[1] + export:                     "begins on line 1 is cut short",
		`{"delayer_export":2,"name":[]}` + "\n" + export: "format 2, and this delayer reads up to 1",
	} {
		if _, wrong := readAll(input); !strings.Contains(wrong, want) {
			t.Errorf("want %q, got %q", want, wrong)
		}
	}
}

func TestAFileThatIsStillCompressedIsToldSo(t *testing.T) {
	if items, wrong := readAll("\x1f\x8b\x08\x00\n\xff\n"); items != nil || !strings.Contains(wrong, "gunzip") {
		t.Fatalf("got %d items and %s", len(items), wrong)
	}
}
