package e2e

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

// printedConfig returns the block of server config in docs/operations/deploying.md that has this
// beginning.
func printedConfig(t *testing.T, beginning string) string {
	t.Helper()
	page := strings.ReplaceAll(string(rig.Must(os.ReadFile("../../../docs/operations/deploying.md"))(t)), "\r\n", "\n")
	_, rest, found := strings.Cut(page, "```conf\n"+beginning)
	rig.Equal(t, "the manual has a block that begins with "+beginning, found, true)
	block, _, _ := strings.Cut(rest, "```")
	return beginning + block
}

func parseConfig(t *testing.T, config string) *server.Options {
	t.Helper()
	return rig.Must(server.ProcessConfigFile(tempFile(t, "server.conf", []byte(config))))(t)
}

// loginsOf parses a block of users, and adds the user "admin", who may do anything. Every password
// is "p".
func loginsOf(t *testing.T, block string) []*server.User {
	t.Helper()
	users := parseConfig(t, "SHOP_PASSWORD: p\nOPERATOR_PASSWORD: p\nSIDECAR_PASSWORD: p\n"+block).Users
	return append(users, &server.User{Username: "admin", Password: "p"})
}

var asAdmin = nats.UserInfo("admin", "p")

// withPrintedPermissions marks the test as parallel, and starts a server with the permissions that
// the manual prints.
func withPrintedPermissions(t *testing.T) *rig.Rig {
	t.Helper()
	t.Parallel()
	return rig.New(t, func(o *server.Options) { o.Users = loginsOf(t, printedConfig(t, "authorization")) }, asAdmin)
}

func loginFlags(user string) []string {
	return []string{"--user", user, "--password", "p", "--inbox-prefix", "_INBOX." + user}
}

func loginOptions(user string) []nats.Option {
	return []nats.Option{nats.UserInfo(user, "p"), nats.CustomInboxPrefix("_INBOX." + user)}
}

func TestThePrintedPermissionsAreEnoughAndEachLineIsNeeded(t *testing.T) {
	r := withPrintedPermissions(t)
	tour := newTour(r, r, "")
	tour.run()
	if !hasSources {
		t.Log("this server has no sources, so the tour cannot show that every line is needed")
		return
	}
	for _, user := range r.Options.Users {
		if user.Permissions == nil {
			continue
		}
		published, subscribed := tour.proxies[user.Username].Used()
		// A sidecar listens here only while storage is full, which it never is on the tour.
		if user.Username == "sidecar" {
			subscribed = append(subscribed, "delay.a")
		}
		requireEachNeeded(t, user.Username, user.Permissions.Publish.Allow, published)
		requireEachNeeded(t, user.Username, user.Permissions.Subscribe.Allow, subscribed)
	}
}

// requireEachNeeded requires that each line of a user's permissions is needed: without it, one of
// the used subjects would be denied.
func requireEachNeeded(t *testing.T, user string, lines, used []string) {
	t.Helper()
	for i, line := range lines {
		others := slices.Delete(slices.Clone(lines), i, i+1)
		if !slices.ContainsFunc(used, func(subject string) bool { return !names.MatchAny(others, subject) }) {
			t.Errorf("user %s did not need the permission %s", user, line)
		}
	}
}

func TestThePrintedPermissionsDenyWhatALoginDoesNotNeed(t *testing.T) {
	r := withPrintedPermissions(t)
	for user, denied := range map[string]struct{ publish, subscribe string }{
		"shop": {
			publish: `orders.a delay.mail.a delayer.api.cancel.mail.a delayer.api.get.mail.a delayer.api.cancel
				delayer.api.list delayer.api.status delayer.api.pause delayer.api.cancel-matching
				delayer.api.dead-retry delayer.api.processors-apply delayer.api.export delayer.dead.orders.a
				_DELAYER.0.rec $KV.DELAYER_CANCEL.block.tag.a $JS.API.STREAM.MSG.GET.DELAYER_LOG`,
			subscribe: "orders.a delay.> delayer.api.> _DELAYER.> _INBOX.> _INBOX.sidecar.>",
		},
		"operator": {
			publish: `orders.a _DELAYER.0.rec $KV.DELAYER_CANCEL.barrier.a $JS.API.STREAM.PURGE.DELAYER_LOG
				$JS.API.STREAM.UPDATE.DELAYER_LOG $JS.API.STREAM.MSG.GET.ORDERS`,
			subscribe: "orders.a _DELAYER.> _INBOX.sidecar.>",
		},
		"sidecar": {
			publish: `mail.a $JS.API.STREAM.DELETE.DELAYER_LOG $JS.API.STREAM.CREATE.OTHER $JS.API.STREAM.PURGE.ORDERS
				$JS.API.STREAM.MSG.GET.MAIL $JS.API.CONSUMER.CREATE.ORDERS.a $KV.PAID.a`,
			subscribe: "orders.a _INBOX.shop.>",
		},
	} {
		conn := r.Connect(r.URL, loginOptions(user)...)
		requireDenied := func(what, subject string, err error) {
			rig.Must(0, err)(t)
			rig.Must(0, conn.FlushWithContext(r.Ctx()))(t)
			rig.Contains(t, fmt.Sprint(user, ": ", conn.LastError()), fmt.Sprintf("Permissions Violation for %s to %q", what, subject))
		}
		for subject := range strings.FieldsSeq(denied.publish) {
			requireDenied("Publish", subject, conn.Publish(subject, nil))
		}
		for subject := range strings.FieldsSeq(denied.subscribe) {
			_, err := conn.SubscribeSync(subject)
			requireDenied("Subscription", subject, err)
		}
	}
	for _, args := range [][]string{
		{"cancel", "mail.a", "x"},
		{"cancel", "--tag", "t"},
		{"pub", "mail.a", "--in", "0s"},
		{"pause", "orders.>"},
	} {
		rig.Contains(t, r.CLI(1, append(args, loginFlags("shop")...)...), "Permissions Violation")
	}
	rig.Contains(t, r.CLI(1, "status", "--user", "operator", "--password", "p"), "give the --inbox-prefix")
}

// printedLine matches a subject in the manual's permissions, and the comment that marks it as
// optional or as the user's own.
var printedLine = regexp.MustCompile(`^ +"([^"]+)"(?: +# (optional|yours))?`)

// For each line of the permissions, the server gets a separate login that lacks that line.
func TestDoctorNamesEachLineOfThePermissionsThatALoginLacks(t *testing.T) {
	t.Parallel()
	lines := strings.Split(printedConfig(t, "authorization"), "\n")
	lacking := map[string]string{}
	users := loginsOf(t, strings.Join(lines, "\n"))
	user := ""
	for i, line := range lines {
		if _, rest, found := strings.Cut(line, "{user: "); found {
			user, _, _ = strings.Cut(rest, ",")
		}
		// The line for a login's inbox is skipped: without its only subscribe line, a login may
		// subscribe to anything.
		match := printedLine.FindStringSubmatch(line)
		required := match != nil && match[2] == ""
		if required && !strings.HasPrefix(match[1], "_INBOX."+user) {
			variants := loginsOf(t, strings.Join(slices.Delete(slices.Clone(lines), i, i+1), "\n"))
			variant := variants[slices.IndexFunc(variants, func(u *server.User) bool { return u.Username == user })]
			variant.Permissions.Publish.Allow = append(variant.Permissions.Publish.Allow, "$SYS.REQ.USER.INFO")
			variant.Username = fmt.Sprint(user, "-", i)
			users = append(users, variant)
			lacking[variant.Username] = match[1]
		}
	}
	rig.Equal(t, "there are lines to take out", len(lacking) > 40, true)
	r := rig.New(t, func(o *server.Options) { o.Users = users }, asAdmin)
	for variant, line := range lacking {
		user, _, _ := strings.Cut(variant, "-")
		// The doctor may name the needed subject within the line's wildcard, or a wider wildcard
		// that covers the line.
		part := strings.TrimSuffix(strings.Replace(line, "orders.>", ">", 1), "*")
		role := strings.Replace(user, "shop", "publisher", 1)
		login := append(loginOptions(user), nats.UserInfo(variant, "p"))
		doctorInProcess(r, r.URL, login...).has("fault", "permissions", `"`+part, "the "+role)
	}
}
