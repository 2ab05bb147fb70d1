package doctor

import (
	"fmt"
	"slices"
	"strings"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/provision"
)

// wantedReplicas returns the configured number of replicas, or the log's if that is higher. With
// neither, it returns the number that a sidecar is expected to choose.
func (e *exam) wantedReplicas() int {
	if log := e.logStream().info; log != nil {
		return max(log.Config.Replicas, e.config.Replicas)
	}
	if e.config.Replicas > 0 {
		return e.config.Replicas
	}
	for _, s := range e.streams {
		if s.info != nil && !provision.IsHandMadeBucket(&s.info.Config) {
			return s.info.Config.Replicas
		}
	}
	if !e.hasTier(1) && e.hasTier(provision.ClusterReplicas) {
		return provision.ClusterReplicas
	}
	if !e.isJetStreamLocal() || !e.isInCluster() {
		return 1
	}
	replicas := provision.ClusterReplicas
	for replicas > 1 && !e.hasTier(replicas) {
		replicas--
	}
	return replicas
}

// isInCluster reports whether the connected server is part of a cluster. A leaf node that is not
// gives its own name as its cluster's.
func (e *exam) isInCluster() bool {
	cluster := e.conn.ConnectedClusterName()
	return cluster != "" && cluster != e.conn.ConnectedServerName()
}

// hasTier reports whether the account may have streams with a number of replicas, as far as is known.
func (e *exam) hasTier(replicas int) bool {
	if e.account == nil {
		return true
	}
	_, exists := tierOf(e.account, replicas)
	return exists
}

// tierOf returns the account's usage and limits for streams with a number of replicas. A JWT can set
// separate limits, called tiers, for each number, and may have none for some.
func tierOf(account *natsjs.AccountInfo, replicas int) (tier natsjs.Tier, exists bool) {
	if len(account.Tiers) == 0 {
		return account.Tier, true
	}
	tier, exists = account.Tiers[fmt.Sprint("R", replicas)]
	return tier, exists
}

// checkReplicas checks that the wanted number of replicas can be had, and that it is enough.
func (e *exam) checkReplicas() {
	wanted := e.wantedReplicas()
	log := e.logStream()
	isLogUnreadable := log.info == nil && !log.isMissing()
	knownServers := len(e.conn.Servers())
	const oneOnCluster = "1 replica on a cluster, so the loss of one server's disk loses the pending messages"

	switch {
	case !e.hasTier(wanted):
		e.findings.add(replicasCheck, Fault, "the account has no storage for streams with %d replicas", wanted).
			fix(fmt.Sprintf("give the account's JWT limits for the tier R%d, or change --replicas", wanted))
	case log.info != nil && wanted == 1 && provision.IsClustered(log.info):
		e.adviseMoreReplicas(e.findings.add(replicasCheck, Warning, "the log has "+oneOnCluster))
	case log.info != nil && log.info.Config.Replicas == wanted:
		e.findings.add(replicasCheck, OK, "the log has %s", replicaCount(wanted))
		if wanted == 2 {
			e.adviseMoreReplicas(e.findings.add(replicasCheck, Warning,
				"with 2 replicas, nothing is scheduled or delivered while either server is down"))
		}
	case isLogUnreadable && e.config.Replicas <= 1:
		e.findings.add(replicasCheck, Skipped, "the log's replicas are unknown: %v", log.err)
	case log.info == nil && e.config.Replicas == 0 && !e.isJetStreamLocal(), wanted > 1 && !e.isJetStreamLocal():
		e.findings.add(replicasCheck, Skipped, "the servers of another JetStream cannot be counted from here")
	case wanted == 1 && log.info == nil && e.isJetStreamLocal() && e.isInCluster():
		e.findings.add(replicasCheck, Warning, "the log would get "+oneOnCluster).
			fix("give --replicas 3, and an account whose limits allow that")
	case wanted == 1:
		e.findings.add(replicasCheck, OK, "1 replica is asked for, which needs no cluster")
	case !e.isInCluster():
		e.findings.add(replicasCheck, Fault, "%d replicas need a cluster, and this server is not in one", wanted).
			fix("use --replicas 1, or run a cluster")
	case knownServers < wanted:
		// This is only a warning, because a cluster need not advertise all of its servers.
		e.findings.add(replicasCheck, Warning, "%d replicas are asked for, and the cluster shows %d servers",
			wanted, knownServers).
			fix("lower --replicas, or add servers")
	default:
		e.findings.add(replicasCheck, OK, "the cluster has enough servers for %d replicas", wanted)
	}
}

// adviseMoreReplicas gives a finding the command that raises every stream to three replicas. The log
// comes last, because it must never have more replicas than its pages.
func (e *exam) adviseMoreReplicas(finding *Finding) {
	var edits []string
	for _, s := range slices.Backward(e.streams) {
		if s.info != nil && s.info.Config.Replicas < provision.ClusterReplicas {
			edits = append(edits, e.commands.nats("stream", "edit", s.name, fmt.Sprint("--replicas=", provision.ClusterReplicas)))
		}
	}
	finding.fix("once three servers are up and the account allows it, edit each stream, and restart the sidecars").
		command(strings.Join(edits, " && "))
}

func replicaCount(count int) string {
	if count == 1 {
		return "1 replica"
	}
	return fmt.Sprintf("%d replicas", count)
}
