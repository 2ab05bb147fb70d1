package fuzz

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"

	"github.com/klauspost/compress/s2"

	"github.com/nats-delayer/delayer/internal/testutil/fuzzing"
	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/internal/wire/model"
)

// storedFormat is one of the formats in docs/internals/formats.md. Each is a frame around a payload:
// four magic bytes and a version byte in front, and a checksum behind.
type storedFormat struct {
	// fixture is how the format's file in the codec's testdata begins.
	fixture string
	magic   string
	// version is the version to put in a frame. It is 1 unless withVersion has set another.
	version    byte
	compressed bool
	decode     func(data []byte) error
}

const fixtureDir = "../../internal/wire/codec/testdata/"

const (
	uncompressed = false
	compressed   = true
)

var (
	recordFormat       = newFormat("record", "DLYR", uncompressed, codec.DecodeRecord)
	adminCommandFormat = newFormat("order", "DLYO", uncompressed, codec.DecodeAdminCommand)
	manifestFormat     = newFormat("manifest", "DLYM", uncompressed, codec.DecodeManifest)
	exportPageFormat   = newFormat("exported", "DLYX", uncompressed, codec.DecodeExportPage)
	importBatchFormat  = newFormat("imports", "DLYN", uncompressed, codec.DecodeImportBatch)
	indexPageFormat    = newFormat("index", "DLYI", compressed, decodeIndexPage)
	bodyPageFormat     = newFormat("bodies", "DLYB", compressed, decodeBodyPage)
	historyFormat      = newFormat("endings", "DLYE", compressed, decodeHistory)
	holdsFormat        = newFormat("holds", "DLYH", compressed, codec.DecodeHolds)
	cancelsFormat      = newFormat("cancels", "DLYK", compressed, codec.DecodeCancels)
	retryKeysFormat    = newFormat("retry-keys", "DLYA", uncompressed, codec.DecodeRetryKeys)
	contentsFormat     = newFormat("contents", "DLYC", compressed, codec.DecodeContents)
)

func newFormat[T any](fixture, magic string, compressed bool, decode func([]byte) (T, error)) storedFormat {
	return storedFormat{
		fixture:    fixture,
		magic:      magic,
		version:    1,
		compressed: compressed,
		decode: func(data []byte) error {
			_, err := decode(data)
			return err
		},
	}
}

func (f storedFormat) withVersion(version byte) storedFormat {
	f.version = version
	return f
}

// versions returns the format in each version that has a fixture.
func (f storedFormat) versions() []storedFormat {
	fixtures, _ := filepath.Glob(fixtureDir + f.fixture + "-*.bin") // The pattern is well formed.
	all := []storedFormat{f}
	for len(all) < len(fixtures) {
		all = append(all, f.withVersion(byte(len(all)+1)))
	}
	return all
}

// frame puts a valid frame around the bytes as they are, so that the decoder gets past the checksum.
func (f storedFormat) frame(stored []byte) []byte {
	data := slices.Concat([]byte(f.magic), []byte{f.version}, stored)
	checksum := crc32.Checksum(data, crc32.MakeTable(crc32.Castagnoli))
	return binary.LittleEndian.AppendUint32(data, checksum)
}

// unframe is the reverse of frame.
func (f storedFormat) unframe(data []byte) []byte {
	return data[len(f.magic)+1 : len(data)-crc32.Size]
}

// compressAndFrame is like frame, but first compresses the payload if the format is compressed.
func (f storedFormat) compressAndFrame(payload []byte) []byte {
	if f.compressed {
		payload = s2.Encode(nil, payload)
	}
	return f.frame(payload)
}

// fixturePayload returns the payload of the format's fixture, decompressed.
func (f storedFormat) fixturePayload(t testing.TB) []byte {
	data, err := os.ReadFile(fmt.Sprintf("%s%s-%d.bin", fixtureDir, f.fixture, f.version))
	if err != nil {
		t.Fatal(err)
	}
	payload := f.unframe(data)
	if f.compressed {
		payload, err = s2.Decode(nil, payload)
		if err != nil {
			t.Fatal(err)
		}
	}
	if err := f.decode(f.compressAndFrame(payload)); err != nil {
		t.Fatalf("the fixture is refused once it is framed again: %v", err)
	}
	return payload
}

// fuzzFormat fuzzes a format's payload. The decoder must either report it as corrupt, or return a
// value that stays the same when it is encoded and decoded again.
func fuzzFormat[T any](f *testing.F, format storedFormat, decode func([]byte) (T, error), encode func(T) []byte) {
	versions := format.versions()
	for i, version := range versions {
		fixture := version.fixturePayload(f)
		f.Add(uint8(i), fixture)
		f.Add(uint8(i), fixture[:len(fixture)/2])
		f.Add(uint8(i), make([]byte, 24))
	}
	f.Fuzz(func(t *testing.T, choice uint8, payload []byte) {
		data := versions[int(choice)%len(versions)].compressAndFrame(payload)
		var value T
		var err error
		fuzzing.Within(t, 200*len(payload), func() { value, err = decode(data) })
		if errors.Is(err, codec.ErrCorrupt) {
			return
		}
		if err != nil {
			t.Fatal(err)
		}
		again, err := decode(encode(value))
		if err != nil || !reflect.DeepEqual(again, value) {
			t.Fatalf("%+v came back as %+v (%v)", value, again, err)
		}
	})
}

func FuzzRecord(f *testing.F) {
	fuzzFormat(f, recordFormat, codec.DecodeRecord, codec.EncodeRecord)
}

func FuzzAdminCommand(f *testing.F) {
	fuzzFormat(f, adminCommandFormat, codec.DecodeAdminCommand, codec.EncodeAdminCommand)
}

func FuzzManifest(f *testing.F) {
	encode := func(manifest codec.Manifest) []byte { return codec.EncodeManifest(&manifest) }
	fuzzFormat(f, manifestFormat, codec.DecodeManifest, encode)
}

func FuzzExportPage(f *testing.F) {
	fuzzFormat(f, exportPageFormat, codec.DecodeExportPage, codec.EncodeExportPage)
}

func FuzzImportBatch(f *testing.F) {
	fuzzFormat(f, importBatchFormat, codec.DecodeImportBatch, codec.EncodeImportBatch)
}

func FuzzIndexPage(f *testing.F) {
	fuzzFormat(f, indexPageFormat, decodeIndexPage, codec.EncodeIndex)
}

func FuzzBodyPage(f *testing.F) {
	fuzzFormat(f, bodyPageFormat, decodeBodyPage, encodeBodyPage)
}

func FuzzHistory(f *testing.F) {
	fuzzFormat(f, historyFormat, decodeHistory, codec.EncodeHistory)
}

func FuzzHolds(f *testing.F) {
	fuzzFormat(f, holdsFormat, codec.DecodeHolds, codec.EncodeHolds)
}

func FuzzCancels(f *testing.F) {
	fuzzFormat(f, cancelsFormat, codec.DecodeCancels, codec.EncodeCancels)
}

func FuzzRetryKeys(f *testing.F) {
	fuzzFormat(f, retryKeysFormat, codec.DecodeRetryKeys, codec.EncodeRetryKeys)
}

func FuzzContents(f *testing.F) {
	fuzzFormat(f, contentsFormat, codec.DecodeContents, codec.EncodeContents)
}

// FuzzCompression fuzzes the compressed bytes. The decoder must agree with package s2 on what they hold.
func FuzzCompression(f *testing.F) {
	f.Add(s2.Encode(nil, holdsFormat.fixturePayload(f)))
	f.Add(binary.AppendUvarint(nil, 1<<29))
	for _, size := range []int{300, 70_000, 2 << 20} {
		page := codec.EncodeHolds([]model.Hold{{Text: string(make([]byte, size))}})
		f.Add(holdsFormat.unframe(page))
	}

	buffer := make([]byte, 4<<20)
	f.Fuzz(func(t *testing.T, stored []byte) {
		data := holdsFormat.frame(stored)
		claimedSize, _ := s2.DecodedLen(stored)
		if claimedSize > len(buffer) {
			// Five compressed bytes can stand for 16 MiB, so only a size beyond that is certainly false.
			largestPossible := (len(stored)/5 + 1) * (17 << 20)
			if claimedSize > largestPossible {
				fuzzing.Within(t, 0, func() { wantCorrupt(t, holdsFormat.decode(data)) })
			}
			return
		}

		got := holdsFormat.decode(data)
		payload, err := s2.Decode(buffer, stored)
		if err != nil {
			wantCorrupt(t, got)
			return
		}
		want := holdsFormat.decode(holdsFormat.compressAndFrame(payload))
		if !errors.Is(got, want) {
			t.Fatalf("got %v, but %v once the payload is compressed again", got, want)
		}
	})
}

// The decoder checks the size of a page this large before it decompresses the page. The data makes
// the compressor write literals and copies of every length, all of which that check must understand.
func TestALargeBodyPageIsRead(t *testing.T) {
	random := rand.NewChaCha8([32]byte{})
	var data []byte
	for length := 1; len(data) < 3<<20; length += 1 + length/8 {
		literal := make([]byte, length)
		_, _ = random.Read(literal) // It cannot fail.
		data = append(data, literal...)
		data = append(data, literal...)
		data = append(data, data[:length]...)
		data = append(data, make([]byte, length)...)
	}
	got, err := codec.DecodeBodies(codec.EncodeBodies([]codec.Body{{Data: data}}, nil))
	if err != nil || !bytes.Equal(got[0].Data, data) {
		t.Fatalf("the body came back changed (%v)", err)
	}
}

func TestALargeIndexPageIsRead(t *testing.T) {
	rows := samplePage(10_000).rows
	got, err := decodeIndexPage(codec.EncodeIndex(rows))
	if err != nil || !reflect.DeepEqual(got, rows) {
		t.Fatalf("the rows came back changed (%v)", err)
	}
}

func wantCorrupt(t *testing.T, err error) {
	t.Helper()
	if !errors.Is(err, codec.ErrCorrupt) {
		t.Fatalf("got %v, want %v", err, codec.ErrCorrupt)
	}
}

func decodeIndexPage(data []byte) ([]codec.SegmentRow, error) {
	return codec.DecodeIndex(data, nil)
}

// bodyPage is everything that a page of bodies holds.
type bodyPage struct {
	bodies []codec.Body
	rows   []codec.SegmentRow
}

// samplePage returns a page with count typical messages.
func samplePage(count int) bodyPage {
	var page bodyPage
	for i := range count {
		message := model.Message{
			Seq:     uint64(i + 1),
			Subject: fmt.Sprint("orders.", i%100),
			Due:     int64(i) * 1e6,
			Content: model.Content{ID: fmt.Sprint("order-", i)},
		}
		page.rows = append(page.rows, codec.SegmentRow{Ordinal: i, Row: model.Row{Message: message}})
		page.bodies = append(page.bodies, codec.Body{
			Seq:    message.Seq,
			Header: "Region:eu\n",
			Data:   fmt.Appendf(nil, `{"order":%d,"note":"%0100x"}`, i, i*i),
		})
	}
	return page
}

func decodeBodyPage(data []byte) (bodyPage, error) {
	bodies, bodiesErr := codec.DecodeBodies(data)
	rows, rowsErr := codec.DecodeBodyRows(data, 0)
	return bodyPage{bodies: bodies, rows: rows}, errors.Join(bodiesErr, rowsErr)
}

func encodeBodyPage(page bodyPage) []byte {
	rows := make([]*codec.SegmentRow, len(page.rows))
	for i := range rows {
		rows[i] = &page.rows[i]
	}
	return codec.EncodeBodies(page.bodies, rows)
}

func decodeHistory(data []byte) ([]model.FinalState, error) {
	states, err := codec.DecodeHistory(data)
	if err != nil {
		return nil, err
	}
	var all []model.FinalState
	for state := range states {
		all = append(all, *state)
	}
	return all, nil
}
