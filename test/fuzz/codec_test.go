package fuzz

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"math/rand/v2"
	"os"
	"reflect"
	"slices"
	"testing"

	"github.com/klauspost/compress/s2"

	"github.com/nats-delayer/delayer/internal/testutil/fuzzing"
	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/tracker"
)

// frame is a stored format, as docs/internals/formats.md has it.
type frame struct {
	fixture, magic string
	compressed     bool
	decode         func(data []byte) error
}

func frameOf[T any](fixture, magic string, compressed bool, decode func([]byte) (T, error)) frame {
	return frame{fixture, magic, compressed, func(data []byte) error {
		_, err := decode(data)
		return err
	}}
}

var (
	record   = frameOf("record", "DLYR", false, codec.DecodeRecord)
	order    = frameOf("order", "DLYO", false, codec.DecodeOrder)
	manifest = frameOf("manifest", "DLYM", false, codec.DecodeManifest)
	exported = frameOf("exported", "DLYX", false, codec.DecodeExported)
	imports  = frameOf("imports", "DLYN", false, codec.DecodeImports)
	index    = frameOf("index", "DLYI", true, decodeIndex)
	bodies   = frameOf("bodies", "DLYB", true, decodeBodies)
	endings  = frameOf("endings", "DLYE", true, decodeEndings)
	holds    = frameOf("holds", "DLYH", true, codec.DecodeHolds)
	contents = frameOf("contents", "DLYC", true, codec.DecodeContents)
)

// sealStored gives what is stored, compressed or not, a checksum that is right.
func (f frame) sealStored(stored []byte) []byte {
	data := slices.Concat([]byte(f.magic), []byte{1}, stored)
	return binary.LittleEndian.AppendUint32(data, crc32.Checksum(data, crc32.MakeTable(crc32.Castagnoli)))
}

func (f frame) seal(plain []byte) []byte {
	if f.compressed {
		plain = s2.Encode(nil, plain)
	}
	return f.sealStored(plain)
}

// sample is what the format's fixture has inside its frame.
func (f frame) sample(t testing.TB) []byte {
	data, err := os.ReadFile("../../internal/wire/codec/testdata/" + f.fixture + "-1.bin")
	if err != nil {
		t.Fatal(err)
	}
	if data = data[len(f.magic)+1 : len(data)-crc32.Size]; f.compressed {
		data, err = s2.Decode(nil, data)
	}
	if err = errors.Join(err, f.decode(f.seal(data))); err != nil {
		t.Fatalf("sealed again, the fixture is refused: %v", err)
	}
	return data
}

// fuzzFormat changes what is inside the frame. What is read must come back the same once it is written.
func fuzzFormat[T any](f *testing.F, format frame, decode func([]byte) (T, error), encode func(T) []byte) {
	sample := format.sample(f)
	f.Add(sample)
	f.Add(sample[:len(sample)/2])
	f.Add(make([]byte, 24))
	f.Fuzz(func(t *testing.T, plain []byte) {
		var value T
		var err error
		data := format.seal(plain)
		if fuzzing.Within(t, 200*len(plain), func() { value, err = decode(data) }); errors.Is(err, codec.ErrCorrupt) {
			return
		} else if err != nil {
			t.Fatal(err)
		}
		if again, err := decode(encode(value)); err != nil || !reflect.DeepEqual(again, value) {
			t.Fatalf("%+v came back as %+v (%v)", value, again, err)
		}
	})
}

func FuzzRecord(f *testing.F)   { fuzzFormat(f, record, codec.DecodeRecord, codec.EncodeRecord) }
func FuzzOrder(f *testing.F)    { fuzzFormat(f, order, codec.DecodeOrder, codec.EncodeOrder) }
func FuzzExported(f *testing.F) { fuzzFormat(f, exported, codec.DecodeExported, codec.EncodeExported) }
func FuzzImports(f *testing.F)  { fuzzFormat(f, imports, codec.DecodeImports, codec.EncodeImports) }
func FuzzIndex(f *testing.F)    { fuzzFormat(f, index, decodeIndex, codec.EncodeIndex) }
func FuzzBodies(f *testing.F)   { fuzzFormat(f, bodies, decodeBodies, encodeBodies) }
func FuzzEndings(f *testing.F)  { fuzzFormat(f, endings, decodeEndings, codec.EncodeEndings) }
func FuzzHolds(f *testing.F)    { fuzzFormat(f, holds, codec.DecodeHolds, codec.EncodeHolds) }
func FuzzContents(f *testing.F) { fuzzFormat(f, contents, codec.DecodeContents, codec.EncodeContents) }

func FuzzManifest(f *testing.F) {
	fuzzFormat(f, manifest, codec.DecodeManifest, func(m codec.Manifest) []byte { return codec.EncodeManifest(&m) })
}

// FuzzCompression changes the compressed bytes, and has s2 say what they hold.
func FuzzCompression(f *testing.F) {
	f.Add(s2.Encode(nil, holds.sample(f)))
	f.Add(binary.AppendUvarint(nil, 1<<29))
	for _, size := range []int{300, 70_000, 2 << 20} {
		page := codec.EncodeHolds([]tracker.Hold{{Text: string(make([]byte, size))}})
		f.Add(page[len(holds.magic)+1 : len(page)-crc32.Size])
	}
	room := make([]byte, 4<<20)
	f.Fuzz(func(t *testing.T, stored []byte) {
		data := holds.sealStored(stored)
		size, _ := s2.DecodedLen(stored)
		// Five bytes can stand for 16 MiB, so only a size beyond that is surely false.
		if size > len(room) {
			if size > (len(stored)/5+1)*(17<<20) {
				fuzzing.Within(t, 0, func() { wantCorrupt(t, holds.decode(data)) })
			}
			return
		}
		plain, err := s2.Decode(room, stored)
		if err != nil {
			wantCorrupt(t, holds.decode(data))
		} else if got, want := holds.decode(data), holds.decode(holds.seal(plain)); !errors.Is(got, want) {
			t.Fatalf("got %v, but compressed anew %v", got, want)
		}
	})
}

func wantCorrupt(t *testing.T, err error) {
	t.Helper()
	if !errors.Is(err, codec.ErrCorrupt) {
		t.Fatalf("got %v, want it found corrupt", err)
	}
}

func decodeIndex(data []byte) ([]codec.Listed, error) { return codec.DecodeIndex(data, nil) }

type page struct {
	bodies []codec.Body
	rows   []codec.Listed
}

func decodeBodies(data []byte) (page, error) {
	bodies, err := codec.DecodeBodies(data)
	rows, rowsErr := codec.DecodeBodyRows(data, 0)
	return page{bodies, rows}, errors.Join(err, rowsErr)
}

func encodeBodies(p page) []byte {
	rows := make([]*codec.Listed, len(p.rows))
	for i := range rows {
		rows[i] = &p.rows[i]
	}
	return codec.EncodeBodies(p.bodies, rows)
}

func decodeEndings(data []byte) (all []tracker.Ending, _ error) {
	each, err := codec.DecodeEndings(data)
	if err != nil {
		return nil, err
	}
	for ending := range each {
		all = append(all, *ending)
	}
	return all, nil
}

// A page this large has its size checked before it is unpacked. It has literals and copies of every length.
func TestALargePageIsRead(t *testing.T) {
	random := rand.NewChaCha8([32]byte{})
	var data []byte
	for length := 1; len(data) < 3<<20; length += 1 + length/8 {
		part := make([]byte, length)
		_, _ = random.Read(part) // it cannot fail
		data = append(append(data, part...), part...)
		data = append(append(data, data[:length]...), make([]byte, length)...)
	}
	got, err := codec.DecodeBodies(codec.EncodeBodies([]codec.Body{{Data: data}}, nil))
	if err != nil || !bytes.Equal(got[0].Data, data) {
		t.Fatalf("it came back changed (%v)", err)
	}
	many := rows(10_000).rows
	if got, err := decodeIndex(codec.EncodeIndex(many)); err != nil || !reflect.DeepEqual(got, many) {
		t.Fatalf("the index came back changed (%v)", err)
	}
}
