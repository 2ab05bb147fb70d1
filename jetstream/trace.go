package jetstream

import (
	"cmp"
	"maps"
	"slices"
	"strings"
)

// This file reads nats-server's message traces. Each server that a traced message reaches sends one report.

// linkKinds are the server's numbers for connections to other servers: a route, a gateway and a leaf node.
var linkKinds = []int{1, 2, 4}

// traceReport is what one server did with a traced message.
type traceReport struct {
	Server struct {
		Domain string `json:"domain"`
	} `json:"server"`
	Request struct {
		Header struct {
			Hop []string `json:"Nats-Trace-Hop"`
		} `json:"header"`
	} `json:"request"`
	Events []traceEvent `json:"events"`
}

// traceEvent is one step in a report. Its type says which fields it has.
type traceEvent struct {
	Type    string `json:"type"`
	Error   string `json:"error"`
	Account string `json:"acc"`
	// Arrived is the subject with which the message came in, and To the subject that it was given.
	Arrived string `json:"subj"`
	To      string `json:"to"`
	// Kind is the kind of connection that the message left by. Hop names the report of the server behind it.
	Kind int    `json:"kind"`
	Hop  string `json:"hop"`
	// StoredAs is set if the message has passed the stream's checks.
	Stream   string `json:"stream"`
	StoredAs string `json:"subject"`
}

const (
	eventIngress = "in"
	eventMapping = "sm"
	eventExport  = "se"
	eventImport  = "si"
	eventStream  = "js"
	eventEgress  = "eg"
)

// firstHop names the report of the server to which the Sender is connected.
const firstHop = ""

func (r *traceReport) hop() string {
	if len(r.Request.Header.Hop) == 0 {
		return firstHop
	}
	return r.Request.Header.Hop[0]
}

// place is a stream that a target's messages reach.
type place struct {
	domain, stream string
	// subject is the one with which they arrive there, after any mapping.
	subject string
	// elsewhere is set if the stream is not in the JetStream that has the log.
	elsewhere bool
	// onFirstServer is set if it is in the domain of the server to which the sidecar is connected.
	onFirstServer bool
	// hidden is set if the stream is in another account, where it cannot be searched.
	hidden bool
}

// path is where one message went.
type path struct {
	// subject is the message's subject after the first server's mappings.
	subject string
	// mapped is set if any server applied a mapping.
	mapped bool
	// denied is set if the sidecar may not publish to subject.
	denied bool
	// incomplete is set if a server that the message was passed to has not reported.
	incomplete bool

	// place is the stream that got the message. Its name is empty if the trace shows none.
	place place
	// stored and streamError say what that stream did with a message that was no probe.
	stored      bool
	streamError string

	subscribers bool
	// exported is set if the message went through a stream export, which carries no reply back.
	exported bool
	// blindExport and blindImport are set if the trace ends at a stream export or at a service import.
	blindExport, blindImport bool
}

func (p path) hasStream() bool { return p.place.stream != "" }

// reachesAnyone reports whether a publish would not get "no responders".
func (p path) reachesAnyone() bool {
	return p.hasStream() || p.subscribers || p.blindExport || p.blindImport || p.incomplete
}

// pathOf joins a message's reports, by hop, into its path. The first hop's report must be among them. logDomain
// is the JetStream domain of the log, or "" for that of the first server.
func pathOf(reports map[string]*traceReport, logDomain string) path {
	first := reports[firstHop]
	logDomain = cmp.Or(logDomain, first.Server.Domain)

	var p path
	// entered has the last step into each other account, and seen the accounts in which the trace went on.
	entered, seen := map[string]string{}, map[string]bool{}
	for _, hop := range slices.Sorted(maps.Keys(reports)) {
		report := reports[hop]
		var subject string
		for _, event := range report.Events {
			switch event.Type {
			case eventIngress:
				subject = event.Arrived
				seen[event.Account] = true
				p.denied = p.denied || hop == firstHop && strings.HasPrefix(event.Error, "Permissions Violation")
			case eventMapping:
				subject = event.To
				p.mapped = true
			case eventExport, eventImport:
				entered[event.Account] = event.Type
			case eventStream:
				domain := report.Server.Domain
				p.addStream(event, place{
					domain: domain, stream: event.Stream, subject: subject,
					elsewhere: domain != logDomain, onFirstServer: domain == first.Server.Domain,
				})
			case eventEgress:
				seen[event.Account] = true
				p.addEgress(event, reports)
			}
		}
		if hop == firstHop {
			p.subject = subject
		}
	}

	for account, by := range entered {
		p.exported = p.exported || by == eventExport
		p.blindExport = p.blindExport || by == eventExport && !seen[account]
		p.blindImport = p.blindImport || by == eventImport && !seen[account]
	}
	// A report does not name a stream's account. RouteCache.placeOf tells whether it is the sidecar's after all.
	p.place.hidden = p.hasStream() && len(entered) > 0
	return p
}

// addStream notes a stream. Of several, the first in the log's domain counts.
func (p *path) addStream(event traceEvent, at place) {
	if p.hasStream() && (at.elsewhere || !p.place.elsewhere) {
		return
	}
	p.place = at
	p.stored = event.Error == "" && event.StoredAs != ""
	p.streamError = event.Error
}

func (p *path) addEgress(event traceEvent, reports map[string]*traceReport) {
	switch {
	case strings.Contains(event.Error, "does not support message tracing"):
		// A server before 2.11 is sent no probe. Like a service import, it does carry replies back.
		p.blindImport = true
	case event.Error != "":
	case slices.Contains(linkKinds, event.Kind):
		p.incomplete = p.incomplete || reports[event.Hop] == nil
	default:
		p.subscribers = true
	}
}

// isFinal reports whether no further report could change the route.
func (p path) isFinal() bool {
	return !p.incomplete || p.hasStream() && !p.place.elsewhere && !p.place.hidden
}
