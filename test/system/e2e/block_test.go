package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

func listBlocks(r *rig.Rig) (blocks []client.Block) {
	r.T.Helper()
	for block, err := range r.Client.Blocks(r.Ctx()) {
		blocks = append(blocks, rig.Must(block, err)(r.T))
	}
	return blocks
}

func TestTheCommandBlocksListsAndUnblocks(t *testing.T) {
	r, _ := running(t)
	rig.Contains(t, r.CLI(0, "block", "ls"), "no blocks")
	rig.Contains(t, r.CLI(0, "block", "orders.late", " eu/order.42 "), "blocked eu/order.42 on orders.late until lifted")
	rig.Contains(t, r.CLI(0, "block", "--tag", "user.7", "--for", "2 hours", "--json"), "block.tag.user=2E7", "expires")
	rig.Equal(t, "the ID is blocked", isBlocked(r, "orders.late", "Delayer-Id:eu/order.42"), true)
	rig.Equal(t, "the tag is blocked", isTagBlocked(r, "user.7"), true)
	rig.Contains(t, r.CLI(0, "block", "ls"), "block.id.eu=2Forder=2E42.orders.late", "tag user.7")
	rig.Contains(t, r.CLI(0, "block", "ls", "-n", "1"), "continue with --after")

	rig.Contains(t, r.CLI(0, "unblock", "orders.late", "eu/order.42"), "unblocked")
	rig.Contains(t, r.CLI(0, "unblock", "--tag", "user.7"), "deleted the key block.tag.user=2E7")
	rig.Contains(t, r.CLI(3, "unblock", "--tag", "user.7"), "not_found")
	rig.Equal(t, "the ID is blocked", isBlocked(r, "orders.late", "Delayer-Id:eu/order.42"), false)
	rig.Equal(t, "the tag is blocked", isTagBlocked(r, "user.7"), false)

	for fix, args := range map[string][]string{
		"covers every subject": {"block", "orders.late", "--tag", "red"},
		"usage":                {"block", "orders.late"},
		"no wildcard":          {"block", "orders.*", "x"},
		"prefix":               {"block", "delay.orders.late", "x"},
		"one key for each tag": {"block", "--tag", "a,b"},
		"above zero":           {"block", "--tag", "red", "--for", "0s"},
		"only one value":       {"block", "--tag", "a", "--tag", "b"},
		"begins with":          {"unblock", "--key", "intact"},
	} {
		rig.Contains(t, r.CLI(1, args...), fix)
	}
}

func TestABadRequestAboutBlocksIsRefused(t *testing.T) {
	r, _ := running(t)
	for request, fix := range map[string]string{
		`block {}`:                            "give a tag, or a subject and an ID",
		`block {"id":"x"}`:                    "give a tag, or a subject and an ID",
		`block.a {}`:                          "give the ID",
		`block.a {"tag":"red"}`:               "covers every subject",
		`block.a {"id":"x","for":"5"}`:        "no unit",
		`block.a {"id":"x","for":"0s"}`:       "above zero",
		`block {"tag":"a","request_id":"\n"}`: "64 letters",
		`unblock.a {"key":"block.tag.red"}`:   "give a key alone",
		`unblock.a {"tag":"red"}`:             "covers every subject",
		`list-blocks {"limit":1001}`:          "1 to 1000",
		`list-blocks {"after":"x"}`:           "the page before",
	} {
		verb, body, _ := strings.Cut(request, " ")
		_, err := api.CallRaw(r.Ctx(), r.Conn, "delayer.api."+verb, []byte(body))
		var failure *api.Error
		rig.Equal(t, request+" is refused", errors.As(err, &failure) && failure.Status == api.BadRequest, true)
		rig.Contains(t, failure.Text, fix)
	}
	rig.Equal(t, "blocks", len(listBlocks(r)), 0)
}

func TestANewBlockReplacesTheTimeOfAnEarlierOne(t *testing.T) {
	r, _ := running(t)
	block := func(tag string, options ...client.BlockOption) client.BlockResult {
		return rig.Must(r.Client.BlockTag(r.Ctx(), tag, options...))(t)
	}
	second := client.For(time.Second)
	block("lasting", second)
	block("lasting")
	block("extended", second)
	block("extended", client.For(time.Hour))
	block("shortened")
	block("shortened", second)
	putKey(r, "block.tag.typed.1")
	rig.Equal(t, "the lifted spellings", fmt.Sprint(block("typed.1", second).Lifted), "[block.tag.typed.1]")

	r.Eventually("the short blocks have expired", func() bool { return len(listBlocks(r)) == 2 })
	for tag, want := range map[string]bool{"lasting": true, "extended": true, "shortened": false, "typed.1": false} {
		rig.Equal(t, tag+" is blocked", isTagBlocked(r, tag), want)
	}
}

func TestTheListHasEachBlockOnceWithItsTrueEnd(t *testing.T) {
	r := bare(t)
	s := r.Sidecar(sidecar.Config{Partitions: 1})
	putKey(r, "block.tag.stays")
	putKey(r, "block.tag.stays", "Nats-TTL:1h")
	putKey(r, "block.tag.ends")
	putKey(r, "block.tag.ends", deleteMarker)
	putKey(r, "block.tag.ends", "Nats-TTL:1h")
	putKey(r, "block.tag.deleted")
	putKey(r, "block.tag.deleted", deleteMarker)
	putKey(r, "block.id.a.b.c")
	r.PublishAll(150, func(i int) *nats.Msg { return rig.Msg(cancelRoot+"block.tag."+strconv.Itoa(i), "") })

	blocks := listBlocks(r)
	rig.Equal(t, "blocks", len(blocks), 153)
	rig.Equal(t, "the first has an earlier revision that stays", blocks[0].Expires.IsZero(), true)
	rig.Equal(t, "the second's lifetime", blocks[1].Expires.Sub(blocks[1].Since), time.Hour)
	rig.Equal(t, "the readings", fmt.Sprint(blocks[2].Matches), "[{ b.c a} { c a.b}]")
	s.Stop()
	rig.Equal(t, "the list with no sidecar", fmt.Sprint(listBlocks(r)), fmt.Sprint(blocks))
}

func TestAPageOfBlocksFitsInAReply(t *testing.T) {
	t.Parallel()
	r := rig.New(t, func(o *server.Options) { o.MaxPayload = 128 << 10 })
	r.Sidecar(sidecar.Config{Partitions: 1})
	const count = 40
	r.PublishAll(count, func(i int) *nats.Msg {
		return rig.Msg(cancelRoot+"block.id."+strconv.Itoa(i)+strings.Repeat(".x", 200), "")
	})
	first := rig.Must(api.Call[api.ListBlocksReply](r.Ctx(), r.Conn, "delayer.api.list-blocks", struct{}{}))(t)
	rig.Equal(t, "the first page is cut short", first.Next != "", true)
	rig.Equal(t, "blocks", len(listBlocks(r)), count)
}

func TestBlocksNeedNoSidecarWhoeverElseSubscribes(t *testing.T) {
	subtests := newConcurrentSubtests(t)
	defer subtests.Wait()
	for name, tap := range map[string]nats.MsgHandler{
		"nobody":       nil,
		"a listener":   func(*nats.Msg) {},
		"an answerer":  func(msg *nats.Msg) { _ = msg.Respond([]byte("{}")) },
		"a plain echo": func(msg *nats.Msg) { _ = msg.Respond([]byte("hello")) },
	} {
		subtests.run(name, func(t *testing.T) {
			r := rig.New(t, nil)
			r.Sidecar(sidecar.Config{Partitions: 1}).Stop()
			if tap != nil {
				rig.Must(r.Conn.Subscribe("delayer.>", tap))(t)
			}
			putKey(r, "block.tag.eu=2Fuser.7")
			r.CLI(0, "block", "a", "x", "--for", "1h")
			lifted := rig.Must(r.Client.UnblockTag(r.Ctx(), "eu/user.7"))(t)
			rig.Equal(t, "the lifted keys", fmt.Sprint(lifted), "[block.tag.eu=2Fuser.7]")
			rig.Contains(t, r.CLI(0, "block", "ls"), "x on a")

			r.Publish("a", "", now, "Delayer-Id:x")
			r.Sidecar(sidecar.Config{Partitions: 1})
			rig.Equal(t, "what cancelled it", awaitRecord(r, "cancelled.x.a").By, "block")
		})
	}
}

func TestBlocksBeforeTheFirstStart(t *testing.T) {
	r := bare(t)
	_, err := r.Client.BlockTag(r.Ctx(), "red")
	rig.Equal(t, "with no bucket it is unavailable", errors.Is(err, client.ErrUnavailable), true)
	rig.Contains(t, err.Error(), `run "delayer serve" once`)

	rig.Must(r.JS.CreateKeyValue(r.Ctx(), natsjs.KeyValueConfig{Bucket: "DELAYER_CANCEL"}))(t)
	rig.Must(r.Client.BlockTag(r.Ctx(), "red"))(t)
	rig.Equal(t, "lifted keys", len(rig.Must(r.Client.UnblockTag(r.Ctx(), "red"))(t)), 1)
	_, err = r.Client.BlockTag(r.Ctx(), "red", client.For(time.Hour))
	rig.Contains(t, fmt.Sprint(err), "block with no time limit")
}

// A frozen sidecar acts on a request long after the client has done the work itself.
func TestALateRequestDoesNotUndoANewerChange(t *testing.T) {
	r, _ := running(t)
	requests := r.Listen("delayer.api.*")
	replay := func(request *nats.Msg) (reply api.UnblockReply) {
		answer := rig.Must(api.CallRaw(r.Ctx(), r.Conn, request.Subject, request.Data))(t)
		rig.Must(0, json.Unmarshal(answer, &reply))(t)
		return reply
	}
	next := func(verb string) *nats.Msg {
		for {
			if request := requests.Next(); request.Subject == "delayer.api."+verb {
				return request
			}
		}
	}
	rig.Must(r.Client.UnblockTag(r.Ctx(), "red"))(t)
	needlessUnblock := next("unblock")
	rig.Must(r.Client.BlockTag(r.Ctx(), "red"))(t)
	block := next("block")
	rig.Must(r.Client.UnblockTag(r.Ctx(), "red"))(t)
	unblock := next("unblock")

	rig.Equal(t, "the result of a repeat", replay(unblock).Result, api.Unblocked)
	replay(block)
	rig.Equal(t, "blocked after the late block", isTagBlocked(r, "red"), false)
	rig.Must(r.Client.BlockTag(r.Ctx(), "red"))(t)
	replay(unblock)
	replay(needlessUnblock)
	rig.Equal(t, "blocked after the late unblock", isTagBlocked(r, "red"), true)
}

func TestALoginBlocksOnlyWhatItsPermissionsAllow(t *testing.T) {
	t.Parallel()
	login := func(name string, subjects ...string) *server.User {
		allowed := &server.Permissions{Publish: &server.SubjectPermission{Allow: subjects}}
		return &server.User{Username: name, Password: "p", Permissions: allowed}
	}
	r := rig.New(t, func(o *server.Options) {
		o.Users = []*server.User{
			{Username: "admin", Password: "p"},
			login("shop", "delayer.api.block.orders.>", "delayer.api.unblock.orders.>"),
			login("writer", cancelRoot+"block.>"),
		}
	}, asAdmin)
	s := r.Sidecar(sidecar.Config{Partitions: 1}, asAdmin)
	shop := rig.Must(client.New(r.Connect(r.URL, loginOptions("shop")...)))(t)

	rig.Must(shop.Block(r.Ctx(), "orders.mail.a", "x"))(t)
	rig.Equal(t, "its own subject is blocked", isBlocked(r, "orders.mail.a", "Delayer-Id:x"), true)
	rig.Equal(t, "the key's other reading is blocked", isBlocked(r, "mail.a", "Delayer-Id:x.orders"), false)
	rig.Must(r.Client.Block(r.Ctx(), "eu.orders.a", "y"))(t)
	rig.Equal(t, "keys lifted through another reading", len(rig.Must(shop.Unblock(r.Ctx(), "orders.a", "y.eu"))(t)), 0)
	for _, args := range [][]string{{"block", "mail.a", "x"}, {"block", "--tag", "red"}, {"block", "ls"}} {
		rig.Contains(t, r.CLI(1, append(args, loginFlags("shop")...)...), "Permissions Violation")
	}

	r.CLI(0, append([]string{"block", "--tag", "red"}, loginFlags("writer")...)...)
	rig.Equal(t, "the tag is blocked", isTagBlocked(r, "red"), true)
	writer := rig.Must(client.New(r.Connect(r.URL, loginOptions("writer")...)))(t)
	_, err := writer.BlockTag(r.Ctx(), "dark.blue", client.For(time.Hour))
	rig.Equal(t, "with no right to read, a timed block is unconfirmed", errors.Is(err, client.ErrUnconfirmed), true)
	rig.Equal(t, "that block is stored", isTagBlocked(r, "dark.blue"), true)

	s.Stop()
	_, err = shop.Block(r.Ctx(), "orders.a", "z")
	rig.Equal(t, "with neither way it is unavailable", errors.Is(err, client.ErrUnavailable), true)
}

func TestGetShowsTheBlockThatWillCancelAMessage(t *testing.T) {
	r, _ := running(t)
	seq := r.Publish("a", "", inHour, "Delayer-Id:x", "Delayer-Tags:user.7")
	blockedBy := func(id string) string { return r.Get("a", id).BlockedBy }
	rig.Equal(t, "with no block", blockedBy("x"), "")
	rig.Must(r.Client.BlockTag(r.Ctx(), "user.7", client.For(time.Minute)))(t)
	rig.Equal(t, "with a block that ends before the due time", blockedBy("x"), "")
	for _, key := range []string{"block.tag.user.7", "block.id.x.a", fmt.Sprintf("block.id.=23%d.a", seq)} {
		putKey(r, key, "Nats-TTL:2h")
		rig.Equal(t, "the key", blockedBy("x"), key)
		rig.Must(r.Client.UnblockKey(r.Ctx(), key))(t)
	}
	rig.Equal(t, "with the blocks lifted", blockedBy("x"), "")

	r.Publish("a", "", "Delayer-Id:plan", "Delayer-Cron:@every 1h", "Delayer-Tags:paid")
	series := r.Get("a", "plan")
	laterRun := client.RunID("plan", series.Due.Add(time.Hour))
	next := rig.Must(r.Client.Block(r.Ctx(), "a", series.Series.NextID))(t)
	rig.Equal(t, "the series", blockedBy("plan"), next.Key)
	rig.Equal(t, "its next run", blockedBy(series.Series.NextID), next.Key)
	rig.Equal(t, "a later run", blockedBy(laterRun), "")
	putKey(r, "block.tag.paid")
	rig.Equal(t, "a later run, by the tag of its series", blockedBy(laterRun), "block.tag.paid")
	rig.Contains(t, r.CLI(0, "get", "a", laterRun), "Blocked by", "block.tag.paid")
	r.Cancel("a", "plan")
	rig.Equal(t, "a message that has ended", blockedBy("plan"), "")
}
