package main

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"iter"
	"math/rand/v2"
	"strconv"
	"time"
)

const (
	targetStream = "TARGET"
	targetRoot   = "out."

	defaultBodyBytes = 128
	defaultSubjects  = 64
)

// batch describes a number of similar messages, which are due at even intervals from a start.
type batch struct {
	name     string // part of its subjects and IDs, which keeps them apart from those of other batches
	count    int
	start    time.Time
	interval time.Duration
	// subjects and bodyBytes have defaults, which apply if they are zero.
	subjects  int
	bodyBytes int
	// asJSON gives each message a JSON body, and the header Env.
	asJSON bool
	// uuids gives each message a UUID for its ID, and for the last token of its subject.
	uuids bool
	// mixedSizes gives the bodies sizeSteps sizes, in even steps up to bodyBytes.
	mixedSizes bool
	// root, if set, replaces targetRoot.
	root string
	tag  string
	// keepEvery, if set, says that all messages but one in so many are cancelled.
	keepEvery int
}

const sizeSteps = 16

// kept returns how many of the batch's messages are to be delivered.
func (b *batch) kept() int {
	every := max(b.keepEvery, 1)
	return (b.count + every - 1) / every
}

// window returns how many of the batch's messages fit in the server's buffers for one connection.
func (b *batch) window() int { return min(publishesInFlight, 16<<20/max(b.bodyBytes, 1)) }

// subjectPrefix returns the tokens that the batch's subjects share, with a final dot.
func (b *batch) subjectPrefix() string { return cmp.Or(b.root, targetRoot) + b.name + "." }

type jobs = iter.Seq[job]

// jobs yields every job of the batch.
func (b *batch) jobs(yield func(job) bool) { b.between(0, b.count)(yield) }

// between yields the jobs with numbers from one up to, but not including, another.
func (b *batch) between(from, to int) jobs {
	return func(yield func(job) bool) {
		for number := from; number < to; number++ {
			if !yield(job{b, number}) {
				return
			}
		}
	}
}

func (b *batch) where(wanted func(job) bool) jobs {
	return func(yield func(job) bool) {
		for j := range b.jobs {
			if wanted(j) && !yield(j) {
				return
			}
		}
	}
}

// paced yields each job a fixed time before it is due.
func (b *batch) paced(ctx context.Context, ahead time.Duration) jobs {
	return func(yield func(job) bool) {
		for j := range b.jobs {
			if sleepUntil(ctx, j.due().Add(-ahead)) != nil || !yield(j) {
				return
			}
		}
	}
}

// filter returns the subject filter that matches the batch's deliveries.
func (b *batch) filter() string { return b.subjectPrefix() + "*" }

// job is one message of a batch.
type job struct {
	batch  *batch
	number int
}

// id returns the message's ID. The number is padded, so that all IDs of a batch have one length.
func (j job) id() string {
	if j.batch.uuids {
		return uuidOf(j.batch.name, j.number)
	}
	return j.batch.name + "-" + strconv.Itoa(100_000_000 + j.number)[2:]
}

// uuidOf returns a UUID that looks random, and is always the same for a name and a number.
func uuidOf(name string, number int) string {
	sum := sha256.Sum256(strconv.AppendInt([]byte(name), int64(number), 10))
	text := hex.EncodeToString(sum[:16])
	return text[:8] + "-" + text[8:12] + "-4" + text[13:16] + "-8" + text[17:20] + "-" + text[20:]
}

func (j job) isCancelled() bool { return j.number%max(j.batch.keepEvery, 1) != 0 }

func (j job) due() time.Time  { return j.batch.start.Add(time.Duration(j.number) * j.batch.interval) }
func (j job) dueText() string { return j.due().UTC().Format(time.RFC3339Nano) }

func (j job) subject() string {
	number := j.number % cmp.Or(j.batch.subjects, defaultSubjects)
	if j.batch.uuids {
		return j.batch.subjectPrefix() + uuidOf("subject", number)
	}
	return j.batch.subjectPrefix() + strconv.Itoa(number)
}

// body returns the message's body. It begins with the job's number, so that the audit works in the
// same way for every peer. The rest is random, so that no peer gains by compressing it, and the
// number is its seed, so that it can be checked.
func (j job) body() []byte {
	size := cmp.Or(j.batch.bodyBytes, defaultBodyBytes)
	if j.batch.mixedSizes {
		size = size * (1 + j.number%sizeSteps) / sizeSteps
	}
	random := rand.NewPCG(uint64(j.number), uint64(j.number))
	if j.batch.asJSON {
		return fmt.Appendf(nil, `{"number":%8d,"env":"prod","amount":%5.2f,"customer":"%016x","token":"%016x%016x"}`,
			j.number, float64(random.Uint64()%10_000)/100, random.Uint64(), random.Uint64(), random.Uint64())
	}
	body := binary.LittleEndian.AppendUint64(make([]byte, 0, size), uint64(j.number))
	for len(body) < size {
		body = binary.LittleEndian.AppendUint64(body, random.Uint64())
	}
	return body
}

// jobOf returns the job that a delivered body belongs to.
func (b *batch) jobOf(body []byte) job {
	if !b.asJSON {
		return job{b, int(binary.LittleEndian.Uint64(body))}
	}
	var fields struct{ Number int }
	_ = json.Unmarshal(body, &fields) // the audit notices a number that comes twice
	return job{b, fields.Number}
}

func roundUpToSecond(t time.Time) time.Time { return t.Add(time.Second - 1).Truncate(time.Second) }
