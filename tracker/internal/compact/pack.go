package compact

import (
	"encoding/binary"

	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/model"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// Rows and final states are packed into byte slices, which the garbage collector does not have to
// scan. This form never leaves the process, so it may change freely. Package codec has the forms
// that are stored.

// FlagIf returns flag if set is true, and otherwise zero.
func FlagIf(set bool, flag byte) byte {
	if set {
		return flag
	}
	return 0
}

// AppendText appends the length of a text, and then the text.
func AppendText(to []byte, text string) []byte {
	to = binary.AppendUvarint(to, uint64(len(text)))
	return append(to, text...)
}

// AppendFault appends a fault's code, reason and arguments.
func AppendFault(to []byte, fault *model.Fault) []byte {
	to = AppendText(to, fault.Code)
	to = binary.AppendUvarint(to, uint64(fault.Reason))
	to = binary.AppendUvarint(to, uint64(len(fault.Args)))
	for _, arg := range fault.Args {
		to = AppendText(to, arg)
	}
	return to
}

// Reader reads packed values in the order in which they were appended. It does not check its input,
// which this process wrote.
type Reader []byte

// Byte reads one byte.
func (r *Reader) Byte() byte {
	b := (*r)[0]
	*r = (*r)[1:]
	return b
}

// Uint reads what [binary.AppendUvarint] appended.
func (r *Reader) Uint() uint64 {
	n, size := binary.Uvarint(*r)
	*r = (*r)[size:]
	return n
}

// Int reads what [binary.AppendVarint] appended.
func (r *Reader) Int() int64 {
	n, size := binary.Varint(*r)
	*r = (*r)[size:]
	return n
}

// Bytes reads what AppendText appended, without copying it.
func (r *Reader) Bytes() []byte {
	n := r.Uint()
	text := (*r)[:n]
	*r = (*r)[n:]
	return text
}

// Text reads what AppendText appended.
func (r *Reader) Text() string { return string(r.Bytes()) }

// Fault reads what AppendFault appended.
func (r *Reader) Fault() *model.Fault {
	fault := &model.Fault{Code: r.Text(), Reason: problem.Reason(r.Uint())}
	for range r.Uint() {
		fault.Args = append(fault.Args, r.Text())
	}
	return fault
}

// AppendFailure appends what a retry follows. near is a time close to its due time.
func AppendFailure(to []byte, failure *header.Failure, near int64) []byte {
	to = binary.AppendUvarint(to, uint64(failure.Attempt))
	to = binary.AppendUvarint(to, uint64(failure.Digest))
	to = binary.AppendUvarint(to, uint64(failure.Body))
	return binary.AppendVarint(to, failure.Due-near)
}

// Failure reads what AppendFailure wrote.
func (r *Reader) Failure(near int64) *header.Failure {
	return &header.Failure{
		Attempt: uint32(r.Uint()), Digest: uint32(r.Uint()), Body: uint32(r.Uint()), Due: near + r.Int(),
	}
}
