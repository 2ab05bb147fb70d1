// Package names builds the names of a deployment's streams, buckets and subjects. It also checks and
// matches subjects by the rules of NATS. It does no I/O.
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

// The defaults of --name and --prefix.
const (
	DefaultName   = "DELAYER"
	DefaultPrefix = "delay"
)

const maxPrefixBytes = 64

var validName = regexp.MustCompile(`^[A-Z0-9][A-Z0-9_-]{0,31}$`)

// Deployment names one set of streams, buckets and subjects. Build it with New.
type Deployment struct {
	// Name begins the names of the streams and buckets, as in DELAYER_LOG.
	Name string
	// Prefix is what a publisher puts before a target, as in delay.orders.timeout.
	Prefix string

	// With the default name, these are delayer.api, delayer.dead and _DELAYER.
	apiRoot, deadRoot, innerRoot string
}

// New checks a name and a prefix, and returns their deployment. An empty value stands for the default.
func New(name, prefix string) (Deployment, error) {
	d := Deployment{
		Name:   strings.ToUpper(cmp.Or(strings.TrimSpace(name), DefaultName)),
		Prefix: strings.TrimSuffix(cmp.Or(strings.TrimSpace(prefix), DefaultPrefix), "."),
	}
	if !validName.MatchString(d.Name) {
		return d, fmt.Errorf("name %s: use 1 to 32 letters, digits, - and _, starting with a letter or digit",
			problem.Quote(name))
	}
	lower := strings.ToLower(d.Name)
	d.apiRoot = lower + ".api"
	d.deadRoot = lower + ".dead"
	d.innerRoot = "_" + d.Name

	if !IsLiteral(d.Prefix) || isSystem(d.Prefix) || len(d.Prefix) > maxPrefixBytes {
		return d, fmt.Errorf(
			"prefix %s: use a subject of up to %d bytes with no wildcard that does not begin with $ or _, such as %q",
			problem.Quote(prefix), maxPrefixBytes, DefaultPrefix)
	}
	for _, root := range []string{d.apiRoot, d.deadRoot} {
		if isUnder(root, d.Prefix) || isUnder(d.Prefix, root) {
			return d, fmt.Errorf("prefix %s overlaps delayer's own subjects %s.>: choose another prefix or name",
				problem.Quote(prefix), root)
		}
	}
	return d, nil
}

// LogStream names the log, which holds every entry and record.
func (d Deployment) LogStream() string { return d.Name + "_LOG" }

// DeadStream names the stream of dead letters.
func (d Deployment) DeadStream() string { return d.Name + "_DEAD" }

// PagesStream names the stream of the message bodies that checkpoints have copied from the log.
func (d Deployment) PagesStream() string { return d.Name + "_PAGES" }

// IndexStream names the stream of all other checkpoint data, which an instance reads when it starts.
func (d Deployment) IndexStream() string { return d.Name + "_INDEX" }

// CancelBucket names the KV bucket of blocks and cancel records.
func (d Deployment) CancelBucket() string { return d.Name + "_CANCEL" }

// ControlBucket names the KV bucket of the instances' leases, their assignment, and the versions of
// the processors.
func (d Deployment) ControlBucket() string { return d.Name + "_CONTROL" }

// GroupsBucket names the KV bucket of the leases and assignments of applications' consumer groups.
func (d Deployment) GroupsBucket() string { return d.Name + "_GROUPS" }

// Publish returns the subject on which a publisher schedules a message for a target.
func (d Deployment) Publish(target string) string { return d.Prefix + "." + target }

// API returns the subject of a request. The target may be empty.
func (d Deployment) API(verb, target string) string {
	if target == "" {
		return d.apiRoot + "." + verb
	}
	return d.apiRoot + "." + verb + "." + target
}

// Dead returns the subject of a target's dead letters. Given a pattern, it returns a filter for them.
func (d Deployment) Dead(target string) string { return d.deadRoot + "." + target }

// Inner returns a subject that only sidecars use, such as _DELAYER.a.b for the tokens a and b.
func (d Deployment) Inner(tokens ...string) string {
	return d.innerRoot + "." + strings.Join(tokens, ".")
}

// InPartition returns an inner subject of one partition, such as _DELAYER.3.rec.
func (d Deployment) InPartition(partition int, rest string) string {
	return d.Inner(strconv.Itoa(partition), rest)
}

// Partition returns the partition in which the log stores a target's messages.
func (d Deployment) Partition(target string, partitions int) int {
	return PartitionOf(d.Publish(target), partitions)
}

// PartitionOf hashes a key as the function partition() does in nats-server's subject transforms.
func PartitionOf(key string, partitions int) int {
	hash := fnv.New32a()
	_, _ = hash.Write([]byte(key))
	return int(hash.Sum32() % uint32(partitions))
}
