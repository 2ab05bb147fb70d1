package e2e

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

const (
	cancelRoot = "$KV.DELAYER_CANCEL."

	forASecond   = "Nats-TTL:1s"
	deleteMarker = "KV-Operation:DEL"
)

// putKey stores one revision of a key, as "nats kv put" does.
func putKey(r *rig.Rig, key string, headers ...string) uint64 {
	r.T.Helper()
	return rig.Must(r.JS.PublishMsg(r.Ctx(), rig.Msg(cancelRoot+key, "x", headers...)))(r.T).Sequence
}

// isBlocked sends a message that is due at once, and reports whether a block cancels it.
func isBlocked(r *rig.Rig, subject string, headers ...string) bool {
	r.T.Helper()
	inbox := rig.Must(r.Conn.SubscribeSync(subject))(r.T)
	defer func() { _ = inbox.Unsubscribe() }()
	id := fmt.Sprint("#", r.Publish(subject, "", append(headers, now)...))
	ended := r.Await(subject, id, "it has ended", func(m client.Message) bool {
		return m.State == client.StateCancelled || m.State == client.StateDelivered
	})
	return ended.State == client.StateCancelled
}

func isTagBlocked(r *rig.Rig, tag string) bool {
	r.T.Helper()
	return isBlocked(r, "a", "Delayer-Tags:"+tag)
}

// awaitExpiry waits until the server has removed a revision.
func awaitExpiry(r *rig.Rig, seq uint64) {
	r.T.Helper()
	stream := r.Open(cancelStream)
	r.Eventually("the revision has expired", func() bool {
		_, err := stream.GetMsg(r.Ctx(), seq)
		return err != nil
	})
}

// requireTypedKeysBlock puts keys as people type them, among which is a mistake.
func requireTypedKeysBlock(r *rig.Rig) {
	requireEverySpellingBlocks(r)
	putKey(r, "block.tags.x")
	awaitKeyProblems(r, "block.tags.x")
}

// requireEverySpellingBlocks puts keys as people type them, and then lifts them.
func requireEverySpellingBlocks(r *rig.Rig) {
	t := r.T
	for key, message := range map[string]string{
		"block.tag.user.7":                "a Delayer-Tags:user.7",
		"block.tag.tenant/42":             "a Delayer-Tags:tenant/42",
		"block.tag.user=42":               "a Delayer-Tags:user=42",
		"block.tag.size=25":               "a Delayer-Tags:size=25",
		"block.tag.lower=2f=c3=a9":        "a Delayer-Tags:lower/é",
		"block.tag.mixed=3A1.2":           "a Delayer-Tags:mixed:1.2",
		"block.id.order.42.orders.late":   "orders.late Delayer-Id:order.42",
		"block.id.eu/1.tenant/2.x=y":      "tenant/2.x=y Delayer-Id:eu/1",
		"block.id.me=40example.com.a=2Fb": "a/b Delayer-Id:me@example.com",
		"block.id.x=3a1.a/b":              "a/b Delayer-Id:x:1",
	} {
		subject, name, _ := strings.Cut(message, " ")
		putKey(r, key)
		rig.Equal(t, key+" blocks", isBlocked(r, subject, name), true)
	}
	rig.Equal(t, "the other reading is blocked", isBlocked(r, "42.orders.late", "Delayer-Id:order"), true)
	for _, tag := range []string{"user", "userB", "User.7", "user.7.1"} {
		rig.Equal(t, tag+" is blocked", isTagBlocked(r, tag), false)
	}
	putKey(r, "block.id.p=2Eq.r")
	rig.Equal(t, "an escaped dot ends the ID", isBlocked(r, "q.r", "Delayer-Id:p"), false)

	spellings := []string{"block.tag.a.b=2Fc", "block.tag.a=2Eb=2Fc", "block.tag.a=2eb=2fc"}
	for _, key := range append(spellings, "block.tag.a.b/c") {
		putKey(r, key)
	}
	putKey(r, "block.tag.a.b/c", deleteMarker)
	rig.Equal(t, "blocked with one spelling deleted", isTagBlocked(r, "a.b/c"), true)
	lifted := rig.Must(r.Client.UnblockTag(r.Ctx(), "a.b/c"))(t)
	rig.Equal(t, "the lifted keys", fmt.Sprint(lifted), fmt.Sprint(spellings))
	rig.Equal(t, "blocked after unblock", isTagBlocked(r, "a.b/c"), false)
}

// awaitKeyProblems waits until the status has one problem for each text, and no other.
func awaitKeyProblems(r *rig.Rig, texts ...string) {
	r.T.Helper()
	r.AwaitStatus(fmt.Sprint("the problems are ", texts), func(status api.StatusReply) bool {
		all := strings.Join(status.Problems, "\n")
		isMissing := func(text string) bool { return !strings.Contains(all, text) }
		return len(status.Problems) == len(texts) && !slices.ContainsFunc(texts, isMissing)
	})
}

func TestKeysBlockAsPeopleTypeThem(t *testing.T) {
	r, _ := running(t)
	requireTypedKeysBlock(r)
}

func TestBlocksThatTheMirrorHasNoRoomForStillBlock(t *testing.T) {
	r := bare(t)
	r.Sidecar(sidecar.Config{Partitions: 1})
	padding := strings.Repeat("x", 250) + "." + strings.Repeat("x", 500)
	r.PublishAll(21_000, func(i int) *nats.Msg { return rig.Msg(cancelRoot+"block.id."+strconv.Itoa(i)+padding, "") })
	requireTypedKeysBlock(r)

	putKey(r, "block.tag.again")
	awaitExpiry(r, putKey(r, "block.tag.again", forASecond))
	rig.Equal(t, "the earlier revision blocks", isTagBlocked(r, "again"), true)
}

func TestTheSidecarAgreesWithTheBucketWhenRevisionsAreRemoved(t *testing.T) {
	r, first := running(t)
	bucket, stream := r.Bucket(), r.Open(cancelStream)
	const longer = "Nats-TTL:1h"
	cases := map[string]struct {
		revisions [][]string
		blocked   bool
	}{
		"timed-over-lasting":   {[][]string{{}, {forASecond}}, true},
		"timed-over-longer":    {[][]string{{longer}, {forASecond}}, true},
		"lasting-over-timed":   {[][]string{{forASecond}, {}}, true},
		"timed-over-deleted":   {[][]string{{}, {deleteMarker}, {forASecond}}, false},
		"timed-delete":         {[][]string{{}, {deleteMarker, forASecond}}, true},
		"timed-purge":          {[][]string{{}, {"KV-Operation:PURGE", "Nats-Rollup:sub", forASecond}}, false},
		"timed-rollup":         {[][]string{{}, {"Nats-Rollup:sub", forASecond}}, false},
		"pushed-out":           {append([][]string{{}}, slices.Repeat([][]string{{"Nats-TTL:2s"}}, 8)...), false},
		"purged-in-the-stream": {[][]string{{}}, false},
		"compacted":            {[][]string{{}, {deleteMarker, longer}}, false},
	}
	// The first sidecar sees the keys being put. The second starts when one set of timed revisions is
	// gone, and the other is still there.
	var timed []uint64
	putAll := func(prefix string) {
		for tag, c := range cases {
			for _, headers := range c.revisions {
				seq := putKey(r, "block.tag."+prefix+tag, headers...)
				if slices.Contains(headers, forASecond) || slices.Contains(headers, "Nats-TTL:2s") {
					timed = append(timed, seq)
				}
			}
		}
	}
	requireAgreement := func(prefixes ...string) {
		t.Helper()
		for _, prefix := range prefixes {
			for tag, c := range cases {
				_, err := bucket.Get(r.Ctx(), "block.tag."+prefix+tag)
				rig.Equal(t, "the bucket has "+prefix+tag, err == nil, c.blocked)
				rig.Equal(t, prefix+tag+" is blocked", isTagBlocked(r, prefix+tag), c.blocked)
			}
		}
	}
	removeSilently := func(prefix string) {
		rig.Equal(t, "blocked before the purge", isTagBlocked(r, prefix+"purged-in-the-stream"), true)
		key := cancelRoot + "block.tag." + prefix + "purged-in-the-stream"
		rig.Must(0, stream.Purge(r.Ctx(), natsjs.WithPurgeSubject(key)))(t)
		for _, seq := range timed {
			awaitExpiry(r, seq)
		}
		rig.Must(0, bucket.PurgeDeletes(r.Ctx(), natsjs.DeleteMarkersOlderThan(-1)))(t)
	}

	putAll("live-")
	removeSilently("live-")
	requireAgreement("live-")
	first.Stop()
	putAll("loaded-")
	r.Sidecar(sidecar.Config{})
	removeSilently("loaded-")
	requireAgreement("live-", "loaded-")
}

func TestABlockComesBackWhenItsDeleteMarkerIsRemoved(t *testing.T) {
	r := bare(t)
	stream := r.Stream(natsjs.StreamConfig{
		Name: cancelStream, Subjects: []string{cancelRoot + ">"}, MaxMsgsPerSubject: 8, Discard: natsjs.DiscardNew,
	})
	r.Sidecar(sidecar.Config{Partitions: 1})
	putKey(r, "block.tag.red")
	marker := putKey(r, "block.tag.red", deleteMarker)
	rig.Equal(t, "blocked under the marker", isTagBlocked(r, "red"), false)
	rig.Must(0, stream.DeleteMsg(r.Ctx(), marker))(t)
	rig.Equal(t, "blocked without the marker", isTagBlocked(r, "red"), true)
}

// A server that is stopping answers that it has no such message.
func TestOneFalseAnswerFromTheServerDoesNotLiftABlock(t *testing.T) {
	r := bare(t)
	proxy := r.Proxy()
	lie := make(chan struct{}, 1)
	proxy.Rewrite(func(line []byte) []byte {
		text := string(line)
		if len(lie) == 0 || !strings.Contains(text, `"message":{"subject":"`+cancelRoot+"block.tag.red") {
			return line
		}
		<-lie
		return fmt.Appendf(nil, "%-*s\r\n", len(line)-len("\r\n"), `{"error":{"code":404,"err_code":10037}}`)
	})
	r.Launch(r.Connect(proxy.URL), sidecar.Config{Partitions: 1}).AwaitLog("msg=dispatching")
	putKey(r, "block.tag.red")
	lie <- struct{}{}
	r.Listen("a")
	r.Publish("a", "", now, "Delayer-Id:x", "Delayer-Tags:red")
	r.AwaitState("a", "x", client.StateCancelled)
	rig.Equal(t, "false answers left", len(lie), 0)
}

func TestARoundAsksTheBucketOnlyAboutBlocksThatMatch(t *testing.T) {
	r, _ := running(t)
	inbox := r.Listen("a")
	putKey(r, "block.tag.other")
	putKey(r, "block.tag.lifted")
	putKey(r, "block.tag.lifted", deleteMarker)
	lookups := r.Listen("$JS.API.STREAM.MSG.GET." + cancelStream)
	r.Publish("a", "free", now, "Delayer-Id:x", "Delayer-Tags:lifted,red")
	inbox.Expect("free")
	r.Publish("a", "blocked", now, "Delayer-Tags:other")
	rig.Contains(t, firstAboutBlocks(r, lookups), "block.tag.other")
}

// firstAboutBlocks waits for a request to JetStream that names a block's key, and returns its body.
func firstAboutBlocks(r *rig.Rig, requests *rig.Inbox) (body string) {
	r.T.Helper()
	r.Eventually("a request is about blocks", func() bool {
		body = string(requests.Next().Data)
		return strings.Contains(body, cancelRoot+"block.")
	})
	return body
}

func TestAKeyThatCanMatchNothingIsNamedUntilItIsGone(t *testing.T) {
	r, s := running(t)
	keys := []string{"block.tags.x", "block.user7", "block.Tag.x", "block.id.x", "block.tag.*"}
	for _, key := range keys {
		putKey(r, key)
	}
	putKey(r, "block.tag.red")
	awaitKeyProblems(r, keys...)
	for _, key := range keys {
		s.AwaitLog("key=" + key)
	}
	rig.Contains(t, r.CLI(0, "block", "ls"), append(keys, `nothing: "tags" is not a kind of block; write "block.tag.x"`)...)
	rig.Equal(t, "a wildcard blocks", isTagBlocked(r, "*"), false)

	r.CLI(0, "unblock", "--key", "block.tag.*")
	rig.Equal(t, "the key that the wildcard matches still blocks", isTagBlocked(r, "red"), true)
	r.CLI(0, "unblock", "--key", "block.user7")
	putKey(r, "block.Tag.x", deleteMarker)
	rig.Must(0, r.Open(cancelStream).Purge(r.Ctx(), natsjs.WithPurgeSubject(cancelRoot+"block.id.x")))(t)
	awaitKeyProblems(r, "block.tags.x")

	nth := func(i int) string { return cancelRoot + "block.many." + strconv.Itoa(i) }
	r.PublishAll(10, func(i int) *nats.Msg { return rig.Msg(nth(i), "") })
	r.AwaitStatus("there are more", func(status api.StatusReply) bool { return len(status.Problems) == 6 })
	r.PublishAll(9, func(i int) *nats.Msg { return rig.Msg(nth(i), "", deleteMarker) })
	putKey(r, "block.tags.x", deleteMarker)
	awaitKeyProblems(r, "block.many.9")
}
