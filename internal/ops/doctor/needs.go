package doctor

import (
	"slices"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/wire/api"
)

const (
	sidecar   = "sidecar"
	operator  = "operator"
	publisher = "publisher"
)

// Roles are what a login can be for.
var Roles = []string{sidecar, operator, publisher}

const jsAPI = natsjs.DefaultAPIPrefix

// need is a subject that a role uses. Of one that is needed in part, a login may have any narrower share.
type need struct {
	subject string
	inPart  bool
}

func inPart(subject string) need { return need{subject, true} }

// each puts every name between a beginning and an end.
func each(before, after string, names ...string) (needs []need) {
	for _, name := range names {
		needs = append(needs, need{subject: before + name + after})
	}
	return needs
}

// needs are those of docs/operations/deploying.md, less the lines that depend on a user's own subjects, and the doctor's.
func (e *exam) needs(role string) (publish, subscribe []need) {
	n := e.Names
	log, pages, index, dead := n.LogStream(), n.PagesStream(), n.IndexStream(), n.DeadStream()
	blocks, control := "KV_"+n.CancelBucket(), "KV_"+n.ControlBucket()
	publish = []need{inPart(n.Publish(">"))}
	switch role {
	case publisher:
		for _, verb := range []string{api.Schedule, api.Cancel, api.Move, api.Get, api.List} {
			publish = append(publish, inPart(n.API(verb, ">")))
		}
		return publish, nil
	case operator:
		return slices.Concat(publish,
			each("", "", n.API(">", ""), "$KV."+n.ControlBucket()+".assignment"), []need{inPart("$KV." + n.CancelBucket() + ".block.>")},
			each(jsAPI+"STREAM.", "."+dead, "INFO", "MSG.GET", "MSG.DELETE", "PURGE"),
			each(jsAPI+"STREAM.", "."+control, "INFO", "MSG.GET"),
		), nil
	}
	for _, s := range e.streams {
		if s.info == nil {
			publish = append(publish, need{subject: jsAPI + "STREAM.CREATE." + s.name})
		}
	}
	return slices.Concat(publish,
		each("", "", n.Dead(">"), n.Inner(">"), jsAPI+"STREAM.NAMES", jsAPI+"CONSUMER.LIST."+log, jsAPI+"STREAM.MSG.DELETE."+dead),
		each("$KV.", ".>", n.CancelBucket(), n.ControlBucket()),
		each(jsAPI+"STREAM.INFO.", "", log, pages, index, dead, blocks, control),
		each(jsAPI+"STREAM.MSG.GET.", "", log, pages, index, dead, blocks, control),
		each(jsAPI+"STREAM.PURGE.", "", log, pages, index, control),
		each(jsAPI+"DIRECT.GET.", ".>", pages, index),
		each(jsAPI+"CONSUMER.CREATE.", ".>", log, blocks, control),
		each(jsAPI+"CONSUMER.DELETE.", ".*", log, blocks, control),
		[]need{inPart("$JS.FC.>")},
	), append(each("", "", n.API(">", ""), n.Inner(">")), inPart("$SRV.>"))
}
