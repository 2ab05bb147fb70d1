package assign

import (
	"fmt"
	"testing"

	natsjs "github.com/nats-io/nats.go/jetstream"
)

func TestTheSubjectAndThePartitionsAreReadFromATransform(t *testing.T) {
	for destination, want := range map[string]string{
		"jobs.{{partition(12,1)}}.{{wildcard(1)}}":    "jobs.{partition}.* 12",
		"jobs.$1.{{ Partition(3, 1) }}.>":             "jobs.*.{partition}.> 3",
		"jobs.{{left(1,2)}}.{{partition(3,1)}}":       "jobs.*.{partition} 3",
		"jobs.{{partition(3,1)}}.{{split(1,-)}}.done": "jobs.{partition}.> 3",
		"jobs.{{split(1,-)}}.{{partition(3,1)}}":      " 0",
		"jobs.{{wildcard(1)}}":                        " 0",
	} {
		transform := &natsjs.SubjectTransformConfig{Destination: destination}
		subject, partitions := subjectFromTransform(&natsjs.StreamConfig{SubjectTransform: transform})
		if got := fmt.Sprint(subject, " ", partitions); got != want {
			t.Errorf("%s: got %q, want %q", destination, got, want)
		}
	}
}
