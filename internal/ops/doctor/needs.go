package doctor

import (
	"slices"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/names"
)

// This file lists the subjects that each role needs. The lists are those of the least permissions in
// docs/operations/deploying.md, without the lines that depend on a user's own subjects, and without
// the lines that only the doctor needs.

const (
	sidecarRole   = "sidecar"
	operatorRole  = "operator"
	publisherRole = "publisher"
)

// Roles lists what a login can be used for.
var Roles = []string{sidecarRole, operatorRole, publisherRole}

const jsAPI = natsjs.DefaultAPIPrefix

// need is a subject or a pattern that a role must be allowed to use.
type need struct {
	subject string
	// partial means that permission for any part of the pattern is enough. For example, a publisher
	// may be limited to delay.orders.> and still do its job.
	partial bool
}

func allOf(pattern string) need  { return need{subject: pattern} }
func partOf(pattern string) need { return need{subject: pattern, partial: true} }

// forEach returns one need for each name, with the name placed between a prefix and a suffix.
func forEach(prefix, suffix string, names ...string) []need {
	var needs []need
	for _, name := range names {
		needs = append(needs, allOf(prefix+name+suffix))
	}
	return needs
}

// publisherNeeds lists the subjects that an application publishes to.
func publisherNeeds(d names.Deployment) []need {
	needs := []need{partOf(d.Publish(">"))}
	for _, verb := range []string{api.Schedule, api.Cancel, api.Move, api.Get, api.List} {
		needs = append(needs, partOf(d.API(verb, ">")))
	}
	return needs
}

// operatorNeeds lists the subjects that the delayer commands publish to.
func operatorNeeds(d names.Deployment) []need {
	return slices.Concat(
		[]need{
			partOf(d.Publish(">")),
			allOf(d.API(">", "")),
			allOf("$KV." + d.ControlBucket() + ".assignment"),
			partOf("$KV." + d.CancelBucket() + ".block.>"),
		},
		forEach(jsAPI+"STREAM.", "."+d.DeadStream(), "INFO", "MSG.GET", "MSG.DELETE", "PURGE"),
		forEach(jsAPI+"STREAM.", ".KV_"+d.ControlBucket(), "INFO", "MSG.GET"),
	)
}

// sidecarNeeds lists the subjects that a sidecar publishes to. toCreate names the streams that the
// sidecar may still have to create.
func sidecarNeeds(d names.Deployment, toCreate []string) []need {
	log := d.LogStream()
	pages := d.PagesStream()
	index := d.IndexStream()
	dead := d.DeadStream()
	cancels := "KV_" + d.CancelBucket()
	control := "KV_" + d.ControlBucket()
	return slices.Concat(
		[]need{partOf(d.Publish(">"))},
		forEach(jsAPI+"STREAM.CREATE.", "", toCreate...),
		[]need{
			allOf(d.Dead(">")),
			allOf(d.Inner(">")),
			allOf(jsAPI + "STREAM.NAMES"),
			allOf(jsAPI + "CONSUMER.LIST." + log),
			allOf(jsAPI + "STREAM.MSG.DELETE." + dead),
		},
		forEach("$KV.", ".>", d.CancelBucket(), d.ControlBucket()),
		forEach(jsAPI+"STREAM.INFO.", "", log, pages, index, dead, cancels, control),
		forEach(jsAPI+"STREAM.MSG.GET.", "", log, pages, index, dead, cancels, control),
		forEach(jsAPI+"STREAM.PURGE.", "", log, pages, index, control),
		forEach(jsAPI+"DIRECT.GET.", ".>", pages, index),
		forEach(jsAPI+"CONSUMER.CREATE.", ".>", log, cancels, control),
		forEach(jsAPI+"CONSUMER.DELETE.", ".*", log, cancels, control),
		[]need{partOf("$JS.FC.>")},
	)
}

// sidecarSubscriptions lists the subjects that a sidecar subscribes to, apart from its inboxes. The
// other roles subscribe only to their inboxes.
func sidecarSubscriptions(d names.Deployment) []need {
	return []need{allOf(d.API(">", "")), allOf(d.Inner(">")), partOf("$SRV.>")}
}
