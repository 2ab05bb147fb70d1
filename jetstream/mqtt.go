package jetstream

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/nats-delayer/delayer/internal/natsx/streams"
)

// nats-server passes a trace-only message on to MQTT subscribers, who would get each probe as an empty message. So in
// an account that has had an MQTT client, no probe is sent. The deliveries themselves are traced instead, and the
// path of a subject's last delivery stands in for a probe.

const (
	// mqttHeader with the value "1" marks a message as one of QoS 1. The server leaves such a message out for
	// subscribers of QoS 1 and 2, so that an MQTT client which the catalog cannot see gets a probe only at QoS 0.
	mqttHeader = "Nmqtt-Pub"

	// blindPathTTL is how long a path that ends at an import or export stands in for a probe.
	blindPathTTL = time.Minute
)

var errMayNotProbe = errors.New("MQTT subscribers would get a probe")

// lastPath is the path of a subject's last traced delivery.
type lastPath struct {
	path
	at time.Time
}

// findMQTT reports whether the account has the stream in which the server keeps its MQTT sessions.
func (c *catalog) findMQTT(ctx context.Context) (bool, error) {
	if c.hasMQTT.Load() {
		return true, nil
	}
	list := c.list(ctx, "$MQTT.sess.>", configTTL)
	if slices.ContainsFunc(list.streams, func(name string) bool { return strings.HasPrefix(name, "$MQTT_") }) {
		c.hasMQTT.Store(true)
	}
	return c.hasMQTT.Load(), list.err
}

// onPath notes the path that a delivery has taken.
func (c *RouteCache) onPath(subject string, p path) {
	if !c.catalog.hasMQTT.Load() {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lastPaths.put(subject, lastPath{path: p, at: time.Now()})
	if !c.isMapped(subject, p) {
		return
	}
	c.findings.put(subject, nil)
	if capture := c.catalog.captureOf(subject); capture != nil {
		capture.misleads.Store(true)
	}
}

// inPlaceOfProbe returns the path of a subject's last delivery, if the next is sure to go the same way.
func (c *RouteCache) inPlaceOfProbe(subject string) ([]path, error) {
	last := c.lastPathOf(subject)
	maxAge := probeTTL
	if last.blindImport || last.blindExport {
		maxAge = blindPathTTL
	}
	if time.Since(last.at) > maxAge || c.isMapped(subject, last.path) {
		return nil, errMayNotProbe
	}
	return []path{last.path}, nil
}

func (c *RouteCache) lastPathOf(subject string) lastPath {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.lastPaths.get(subject)
}

// routeWithoutProbe returns the route of a subject about which nothing certain is known.
func (c *RouteCache) routeWithoutProbe(subject string, needsAck bool) (streams.Route, error) {
	if last := c.lastPathOf(subject); needsAck && last.blindExport && !last.hasStream() && !last.blindImport {
		return streams.Route{}, errExportedOnly
	}
	// The Sender needs the catalog to tell a tap on a stream that is away from a core subscriber.
	_, err := c.catalog.streamOf(c.ctx, subject)
	return streams.Route{Acked: needsAck, Traced: true}, err
}

// locateWithoutProbe returns the whereabouts of a subject's messages, by its last delivery or else by the catalog.
func (c *RouteCache) locateWithoutProbe(subject string) (whereabouts, error) {
	if last := c.lastPathOf(subject); last.hasStream() {
		var f finding
		f.add(c.placeOf(last.place))
		return f.whereabouts, nil
	}
	stream, err := c.catalog.streamOf(c.ctx, subject)
	if stream == "" {
		return whereabouts{}, err
	}
	return whereabouts{places: []place{{stream: stream, subject: subject}}}, nil
}

// cannotConfirm reports whether a route needs a probe that may not be sent.
func (c *RouteCache) cannotConfirm(route streams.Route) bool {
	return route.Unconfirmed && c.catalog.hasMQTT.Load()
}
