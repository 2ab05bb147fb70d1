// Package names spells every stream, bucket, subject and key of a deployment, and knows the
// rules for subjects. It does no I/O.
package names

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"regexp"
	"strconv"
	"strings"

	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// Defaults of --name and --prefix.
const (
	DefaultName   = "DELAYER"
	DefaultPrefix = "delay"
)

const maxPrefixBytes = 64

var validName = regexp.MustCompile(`^[A-Z0-9][A-Z0-9_-]{0,31}$`)

// Deployment is one set of streams, buckets and subjects.
type Deployment struct {
	Name   string
	Prefix string

	apiRoot, deadRoot, innerRoot string
}

// New checks a name and a prefix. Empty ones take the defaults.
func New(name, prefix string) (Deployment, error) {
	d := Deployment{
		Name:   strings.ToUpper(cmp.Or(strings.TrimSpace(name), DefaultName)),
		Prefix: strings.TrimSuffix(cmp.Or(strings.TrimSpace(prefix), DefaultPrefix), "."),
	}
	if !validName.MatchString(d.Name) {
		return d, fmt.Errorf("name %s: use 1 to 32 letters, digits, - and _, starting with a letter or digit", problem.Quote(name))
	}
	lower := strings.ToLower(d.Name)
	d.apiRoot, d.deadRoot, d.innerRoot = lower+".api", lower+".dead", "_"+d.Name

	if !IsLiteral(d.Prefix) || isSystem(d.Prefix) || len(d.Prefix) > maxPrefixBytes {
		return d, fmt.Errorf("prefix %s: use a subject of up to %d bytes with no wildcard that does not begin with $ or _, such as %q",
			problem.Quote(prefix), maxPrefixBytes, DefaultPrefix)
	}
	for _, root := range []string{d.apiRoot, d.deadRoot} {
		if under(root, d.Prefix) || under(d.Prefix, root) {
			return d, fmt.Errorf("prefix %s overlaps delayer's own subjects %s.>: choose another prefix or name", problem.Quote(prefix), root)
		}
	}
	return d, nil
}

// LogStream holds every schedule, cancel and record.
func (d Deployment) LogStream() string { return d.Name + "_LOG" }

// DeadStream holds the dead letters.
func (d Deployment) DeadStream() string { return d.Name + "_DEAD" }

// PagesStream holds the bodies of the messages that checkpoints have taken from the log.
func (d Deployment) PagesStream() string { return d.Name + "_PAGES" }

// IndexStream holds the rest of the checkpoints: all that a start reads.
func (d Deployment) IndexStream() string { return d.Name + "_INDEX" }

// CancelBucket holds blocks and the records of cancels.
func (d Deployment) CancelBucket() string { return d.Name + "_CANCEL" }

// ControlBucket holds the instances' leases and assignment, and the versions of the processors.
func (d Deployment) ControlBucket() string { return d.Name + "_CONTROL" }

// GroupsBucket holds the leases and assignments of applications' consumer groups.
func (d Deployment) GroupsBucket() string { return d.Name + "_GROUPS" }

// Publish is where a publisher sends what is meant for target.
func (d Deployment) Publish(target string) string { return d.Prefix + "." + target }

// API is the subject of a request. The target may be empty.
func (d Deployment) API(verb, target string) string {
	if target == "" {
		return d.apiRoot + "." + verb
	}
	return d.apiRoot + "." + verb + "." + target
}

// Dead is the subject, or for a pattern the filter, of a target's dead letters.
func (d Deployment) Dead(target string) string { return d.deadRoot + "." + target }

// Inner joins tokens under the root that only sidecars use.
func (d Deployment) Inner(tokens ...string) string {
	return d.innerRoot + "." + strings.Join(tokens, ".")
}

// InPartition is a subject of one partition.
func (d Deployment) InPartition(partition int, rest string) string {
	return d.Inner(strconv.Itoa(partition), rest)
}

// Partition is where the log puts a target's messages.
func (d Deployment) Partition(target string, partitions int) int {
	return PartitionOf(d.Publish(target), partitions)
}

// PartitionOf is the hash of nats-server's partition().
func PartitionOf(key string, partitions int) int {
	hash := fnv.New32a()
	_, _ = hash.Write([]byte(key))
	return int(hash.Sum32() % uint32(partitions))
}
