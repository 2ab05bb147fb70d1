package processing

import (
	"errors"
	"slices"
	"time"

	"github.com/nats-delayer/delayer/internal/config/conf"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// KeptVersions is how many versions stay in the control bucket.
const KeptVersions = 50

// These are values of Version.By. ByRollback is a format, for the number of a version. That number
// is 0 for a rollback from the first version.
const (
	ByConfig   = "config"
	ByRollback = "rollback to %d"
)

// ErrUnreadable means that a stored version is damaged, or has a newer format than this delayer reads.
var ErrUnreadable = errors.New("cannot be read")

// Version is a config file as it is stored in the control bucket. The zero Version stands for the
// time before the first version, when there are no processors.
type Version struct {
	Format int    `json:"format"`
	Number uint64 `json:"version"`
	// By says what stored the version: apply, config, rollback or clear.
	By string `json:"by"`
	// Name and Text are the file's name and its contents.
	Name string `json:"file"`
	Text string `json:"text"`
	// Digest is the file's [conf.Identity.Digest].
	Digest string `json:"digest"`
	// Earlier has the digests of earlier versions, oldest first.
	Earlier []string `json:"earlier"`
	// RolledBackTo is the number of the version that this version went back to, or 0.
	RolledBackTo uint64 `json:"rolled_back_to,omitempty"`

	// Time is when the version was stored.
	Time time.Time `json:"-"`
	// Revision is the version's revision in the control bucket.
	Revision uint64 `json:"-"`
}

// File parses the version's text.
func (v *Version) File() (*conf.File, error) {
	return conf.ParseStored(v.Name, v.Text)
}

// IsFirst reports whether no version was stored before this one.
func (v *Version) IsFirst() bool { return len(v.Earlier) == 0 }

// Knows reports whether this version or an earlier version has the digest.
func (v *Version) Knows(digest string) bool {
	return v.Digest == digest || slices.Contains(v.Earlier, digest)
}

// ParseFile parses a file that was sent in a request, and refuses it if it has no processors. Its
// errors have the code of [BadProcessors].
func ParseFile(sent api.File) (*conf.File, error) {
	file, err := conf.Parse(sent.Name, sent.Text)
	if err != nil {
		return nil, BadProcessors(err)
	}
	if err := file.RequireProcessors(); err != nil {
		return nil, BadProcessors(err)
	}
	return file, nil
}

// BadProcessors gives an error the code with which the API refuses a file of processors.
func BadProcessors(err error) error {
	return problem.New("bad_processors", "%v", err)
}
