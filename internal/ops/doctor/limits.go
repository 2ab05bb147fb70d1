package doctor

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/dustin/go-humanize"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/provision"
)

const raiseInAccount = "raise the account's %s, in the server's config or in its JWT"

// wantedReplicas are the log's once it exists.
func (e *exam) wantedReplicas() int {
	if log := e.log().info; log != nil {
		return max(log.Config.Replicas, e.Replicas)
	}
	return max(e.Replicas, 1)
}

// tier is the account's usage and limits, which a JWT can set for each number of replicas.
func (e *exam) tier(account *natsjs.AccountInfo) (_ natsjs.Tier, exists bool) {
	if len(account.Tiers) == 0 {
		return account.Tier, true
	}
	tier, exists := account.Tiers[fmt.Sprint("R", e.wantedReplicas())]
	return tier, exists
}

func (e *exam) checkLimits(account *natsjs.AccountInfo, err error) {
	var tier natsjs.Tier
	if account == nil {
		e.add(limits, Skipped, "the account's are unknown: %v", err)
	} else if found, exists := e.tier(account); exists {
		tier = found
		e.checkAccount(&tier)
	} else {
		e.add(limits, Skipped, "the account has none for %d replicas", e.wantedReplicas())
	}
	for i, spec := range e.specs() {
		e.checkRoom(e.streams[i], spec, tier.Limits.MaxConsumers)
	}
	if tier.Limits.MaxStore > 0 {
		e.pass(limits, "the account uses %s of %s", humanize.IBytes(tier.Store), humanize.IBytes(uint64(tier.Limits.MaxStore)))
	}
	e.pass(limits, "the account uses %s, and has no limit but the server's disk and max_file_store", humanize.IBytes(tier.Store))
}

func (e *exam) checkAccount(tier *natsjs.Tier) {
	var missing []natsjs.StreamConfig
	for i, spec := range e.specs() {
		if e.streams[i].isMissing() {
			missing = append(missing, spec.Config)
		}
	}
	most := tier.Limits.MaxStore
	switch {
	case most == 0:
		e.add(limits, Fault, "the account has no file storage").fix(fmt.Sprintf(raiseInAccount, "max_file"), "")
	case provision.IsNear(tier.Store, most):
		e.add(limits, Fault, "the account's storage is nearly full: %s of %s", humanize.IBytes(tier.Store), humanize.IBytes(uint64(most))).
			fix(fmt.Sprintf(raiseInAccount, "max_file")+", or free some", e.nats("stream", "report"))
	case most > 0 && missing != nil && tier.ReservedStore >= uint64(most):
		e.add(limits, Fault, "other streams' max_bytes reserve all of the account's %s", humanize.IBytes(uint64(most))).
			fix(fmt.Sprintf(raiseInAccount, "max_file")+", or lower theirs", e.nats("stream", "report"))
	}
	if count := tier.Streams + len(missing); missing != nil && tier.Limits.MaxStreams > 0 && count > tier.Limits.MaxStreams {
		e.add(limits, Fault, "the account may have %d streams and has %d, and delayer needs %d more", tier.Limits.MaxStreams, tier.Streams, len(missing)).
			fix(fmt.Sprintf(raiseInAccount, fmt.Sprint("max_streams to ", count)), "")
	}
	if !tier.Limits.MaxBytesRequired {
		return
	}
	for _, config := range missing {
		config.MaxBytes = e.shareOf(tier, len(missing))
		body, _ := json.Marshal(config) // strings and numbers always encode
		e.add(limits, Fault, "the account requires max_bytes, so a sidecar cannot create %s", config.Name).
			fix("create it yourself, with a max_bytes that suits you", e.nats("request", provision.APIPrefix(e.js)+"STREAM.CREATE."+config.Name, string(body)))
	}
}

// shareOf is a max_bytes with which so many streams take half of the room that is left, and 1 GiB each at most.
func (e *exam) shareOf(tier *natsjs.Tier, count int) int64 {
	share := int64(1 << 30)
	if most := tier.Limits.MaxStore; most > 0 {
		share = min(share, max(most-int64(max(tier.Store, tier.ReservedStore)), 0)/int64(2*count*e.wantedReplicas()))
	}
	if most := tier.Limits.StoreMaxStreamBytes; most > 0 {
		share = min(share, most)
	}
	return max(share, 1)
}

// checkRoom looks at one stream's limits. The account's limit of consumers holds for each stream.
func (e *exam) checkRoom(s stream, spec provision.Spec, accountConsumers int) {
	info := cmp.Or(s.info, &natsjs.StreamInfo{})
	config, state := &info.Config, &info.State
	// One that discards old messages is meant to be full.
	near := func(setting, flag string, used uint64, most int64) {
		if config.Discard == natsjs.DiscardNew && provision.IsNear(used, most) {
			e.add(limits, Fault, "stream %s is nearly full: %d of its %s of %d", s.name, used, setting, most).
				fix("raise that", e.nats("stream", "edit", s.name, fmt.Sprint(flag, 2*max(most, int64(used)))))
		}
	}
	near("max_bytes", "--max-bytes=", state.Bytes, config.MaxBytes)
	near("max_msgs", "--max-msgs=", state.Msgs, config.MaxMsgs)

	set := slices.DeleteFunc([]int{config.MaxConsumers, accountConsumers}, func(most int) bool { return most <= 0 })
	if len(set) == 0 || spec.Consumers == 0 {
		return
	}
	most, wanted := slices.Min(set), state.Consumers+spec.Consumers
	if wanted <= most {
		return
	}
	status := Warning
	if most < spec.Consumers || state.Consumers >= most {
		status = Fault
	}
	finding := e.add(limits, status, "stream %s may have %d consumers and has %d, and an instance that starts needs up to %d", s.name, most, state.Consumers, spec.Consumers)
	if most == accountConsumers {
		finding.fix(fmt.Sprintf(raiseInAccount, fmt.Sprint("max_consumers to ", wanted, " or more")), "")
	} else {
		finding.fix("raise that", e.nats("stream", "edit", s.name, fmt.Sprint("--max-consumers=", 2*wanted)))
	}
}

func (e *exam) checkReplicas(account *natsjs.AccountInfo) {
	wanted, log := e.wantedReplicas(), e.log().info
	hasTier := true
	if account != nil {
		_, hasTier = e.tier(account)
	}
	switch {
	case !hasTier:
		e.add(replicas, Fault, "the account has no storage for streams with %d replicas", wanted).
			fix(fmt.Sprintf("give its JWT limits for the tier R%d, or change --replicas", wanted), "")
	case log != nil && log.Config.Replicas == wanted:
		e.add(replicas, OK, "the log has %d", wanted)
	case log == nil && !e.log().isMissing() && e.Replicas <= 1:
		e.add(replicas, Skipped, "the log's are unknown: %v", e.log().err)
	case wanted == 1:
		e.add(replicas, OK, "1 is asked for")
	case !e.isLocal():
		e.add(replicas, Skipped, "the servers of another JetStream cannot be counted from here")
	case e.conn.ConnectedClusterName() == "":
		e.add(replicas, Fault, "%d replicas need a cluster, and this server is in none", wanted).fix("use --replicas 1, or a cluster", "")
	case len(e.conn.Servers()) < wanted:
		// A cluster need not advertise its servers.
		e.add(replicas, Warning, "%d replicas are asked for, and the cluster shows %d servers", wanted, len(e.conn.Servers())).fix("lower --replicas, or add servers", "")
	default:
		e.add(replicas, OK, "the cluster has servers for %d", wanted)
	}
}
