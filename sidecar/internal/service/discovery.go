package service

import (
	"crypto/rand"
	"encoding/json"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"

	"github.com/nats-delayer/delayer/sidecar/internal/request"
)

// discovery answers $SRV.PING, $SRV.INFO and $SRV.STATS, as a NATS micro service does.
//
// Package micro could do that, but it counts only what happens before a handler returns. The API's
// handlers return at once and reply later, so micro would count no error and no time.
//
// Its owner calls add for each endpoint, and then listen.
type discovery struct {
	identity  micro.ServiceIdentity
	started   time.Time
	endpoints []*endpointStats
	// queueGroup returns the name of the endpoints' queue group, which can change.
	queueGroup func() string
}

func newDiscovery(version, deployment, instance string, queueGroup func() string) *discovery {
	return &discovery{queueGroup: queueGroup, identity: micro.ServiceIdentity{
		Name:     "delayer",
		ID:       rand.Text(),
		Version:  version,
		Metadata: map[string]string{"name": deployment, "instance": instance},
	}}
}

// add registers an endpoint, and returns its counts.
func (d *discovery) add(name, subject string) *endpointStats {
	stats := &endpointStats{counts: micro.EndpointStats{Name: name, Subject: subject}}
	d.endpoints = append(d.endpoints, stats)
	return stats
}

// listen subscribes to each verb for all services, for this service's name, and for its ID. It
// returns the subscriptions that it made, even with an error.
func (d *discovery) listen(conn *nats.Conn) ([]*nats.Subscription, error) {
	d.started = time.Now().UTC()
	var subscriptions []*nats.Subscription
	for verb, encode := range map[micro.Verb]func() ([]byte, error){
		micro.PingVerb:  d.ping,
		micro.InfoVerb:  d.info,
		micro.StatsVerb: d.stats,
	} {
		all := micro.APIPrefix + "." + verb.String()
		byName := all + "." + d.identity.Name
		for _, subject := range []string{all, byName, byName + "." + d.identity.ID} {
			subscription, err := conn.Subscribe(subject, func(msg *nats.Msg) {
				if reply, err := encode(); err == nil {
					_ = msg.Respond(reply) // This fails only if there is nobody to reply to.
				}
			})
			if err != nil {
				return subscriptions, err
			}
			subscriptions = append(subscriptions, subscription)
		}
	}
	return subscriptions, nil
}

func (d *discovery) ping() ([]byte, error) {
	return json.Marshal(micro.Ping{ServiceIdentity: d.identity, Type: micro.PingResponseType})
}

func (d *discovery) info() ([]byte, error) {
	info := micro.Info{
		ServiceIdentity: d.identity,
		Type:            micro.InfoResponseType,
		Description:     "Delayed messages that can be cancelled",
	}
	for _, endpoint := range d.endpoints {
		e := endpoint.snapshot()
		info.Endpoints = append(info.Endpoints, micro.EndpointInfo{Name: e.Name, Subject: e.Subject, QueueGroup: d.queueGroup()})
	}
	return json.Marshal(info)
}

func (d *discovery) stats() ([]byte, error) {
	stats := micro.Stats{ServiceIdentity: d.identity, Type: micro.StatsResponseType, Started: d.started}
	for _, endpoint := range d.endpoints {
		counts := endpoint.snapshot()
		counts.QueueGroup = d.queueGroup()
		stats.Endpoints = append(stats.Endpoints, counts)
	}
	return json.Marshal(stats)
}

// endpointStats counts the requests that one endpoint has answered. It is safe for concurrent use.
type endpointStats struct {
	mu     sync.Mutex
	counts micro.EndpointStats
}

func (e *endpointStats) count(took time.Duration, err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.counts.NumRequests++
	e.counts.ProcessingTime += took
	if err != nil {
		// Anyone may read the stats, and an error's text may quote a request. So only its code is shown.
		failure := request.AsError(err)
		e.counts.NumErrors++
		e.counts.LastError = failure.Status + ":" + failure.Code
	}
}

func (e *endpointStats) snapshot() *micro.EndpointStats {
	e.mu.Lock()
	defer e.mu.Unlock()
	counts := e.counts
	counts.AverageProcessingTime = counts.ProcessingTime / time.Duration(max(counts.NumRequests, 1))
	return &counts
}

// caller is whoever waits for the reply to a user's request.
type caller struct {
	runner   *request.Runner
	stats    *endpointStats
	replyTo  string
	received time.Time
}

// respond counts the request, and sends its error or its reply.
func (c caller) respond(reply []byte, err error) {
	c.stats.count(time.Since(c.received), err)
	c.runner.Respond(c.replyTo, reply, err)
}
