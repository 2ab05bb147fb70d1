package e2e

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/ops/doctor"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

func TestDoctorFindsNoFaultOnAHealthyServerAndChangesNothing(t *testing.T) {
	r := bare(t)
	proxy := r.Proxy()
	before := doctorCommand(r, "-s", proxy.URL, "--subjects", " orders.>,mail.>", "--partitions", "4").faults(0)
	before.has("warning", "sidecars", "has run here yet",
		"delayer serve '--subjects=orders.>,mail.>' --partitions=4 --server="+proxy.URL)
	rig.Equal(t, "streams", rig.Must(r.JS.AccountInfo(r.Ctx()))(t).Streams, 0)

	s := r.Sidecar(sidecar.Config{Subjects: []string{"orders.>"}, Partitions: 4})
	r.Publish("orders.a", "", inHour)
	d := requireHealthy(r, "-s", proxy.URL)
	rig.Equal(t, "checks", len(d.Findings), 12)
	d.has("ok", "sidecars", "1 running, with 1 pending")
	config := tempFile(t, "delayer.yaml", savedOnWindows([]byte("partitions: 8\nhistory: 2h")))
	doctorCommand(r, "--config", config).faults(1).has("fault", "streams", "use --partitions 4")
	otherSubjects := rig.Run(t, rig.Command(t, []string{"DELAYER_SUBJECTS=mail.>"}, "doctor", "-s", r.URL))
	rig.Contains(t, otherSubjects.Out, "FAULT", "ask for", "delay.mail.>")
	rig.Contains(t, r.CLI(1, "doctor", "--subjects", "a..b"), "not a subject pattern")

	s.Stop()
	doctorCommand(r, "-s", proxy.URL).faults(1).has("fault", "sidecars", "is running", "delayer serve '--subjects=orders.>'")
	readOnly := regexp.MustCompile(`^(\$SYS\.REQ\.USER\.INFO` +
		`|\$JS\.API\.(INFO|STREAM\.(NAMES|INFO\.\w+|MSG\.GET\.\w+))` +
		`|delayer\.api\.(settings|status))$`)
	published, _ := proxy.Used()
	rig.Equal(t, "whether the doctor sent requests", len(published) > 5, true)
	for _, subject := range published {
		rig.Equal(t, subject+" is a read-only request", readOnly.MatchString(subject), true)
	}
}

func TestDoctorSkipsWhatALoginMayNotCheck(t *testing.T) {
	r := withPrintedPermissions(t)
	r.Sidecar(sidecar.Config{Partitions: 1}, asAdmin)
	d := doctorCommand(r, loginFlags("shop")...).faults(0)
	d.has("ok", "sidecars")
	for _, check := range []string{"permissions", "jetstream", "limits", "replicas", "subjects", "streams", "partitions", "targets"} {
		d.has("skipped", check, "this login may not publish to ")
	}
	doctorCommand(r, append(loginFlags("operator"), "--role", "Sidecar")...).faults(2).has("fault", "permissions", `"_DELAYER.>"`)

	noInbox := doctorCommand(r, "--user", "operator", "--password", "p").faults(1)
	noInbox.has("fault", "permissions", "--inbox-prefix")
	rig.Equal(t, "checks skipped", noInbox.Skipped, 10)

	refused := doctorCommand(r, "-s", strings.Replace(r.URL, "//", "//shop:hunter2@", 1)).faults(1)
	finding := refused.has("fault", "server", "refused the login")
	rig.Equal(t, "whether the finding shows the password", strings.Contains(fmt.Sprint(finding), "hunter2"), false)
	unused := doctorCommand(r, "-s", strings.Replace(r.URL, "//", "//admin:p@", 1), "--name", "OTHER", "--prefix", "later")
	rig.Equal(t, "the command", unused.has("warning", "sidecars").Command, "delayer serve --name=OTHER --prefix=later --server="+r.URL)
}

func TestDoctorNamesADeniedSubjectAndSkipsPermissionsThatItCannotRead(t *testing.T) {
	t.Parallel()
	denying := func(user, subject string) *server.User {
		return &server.User{
			Username:    user,
			Password:    "p",
			Permissions: &server.Permissions{Publish: &server.SubjectPermission{Deny: []string{subject}}},
		}
	}
	r := rig.New(t, func(o *server.Options) {
		o.Users = []*server.User{
			denying("admin", "delay.secret.>"),
			denying("careful", "$JS.API.STREAM.PURGE.*"),
			denying("blind", "$SYS.>"),
		}
	}, asAdmin)
	doctorInProcess(r, r.URL, asAdmin).faults(0).has("ok", "permissions", "sidecar")
	doctorInProcess(r, r.URL, nats.UserInfo("careful", "p")).faults(1).has("fault", "permissions", "$JS.API.STREAM.PURGE.DELAYER_LOG")
	blind := doctorInProcess(r, r.URL, nats.UserInfo("blind", "p")).faults(0)
	blind.has("skipped", "permissions", "$SYS.REQ.USER.INFO")
	blind.has("skipped", "clocks")
}

// A proxy rewrites the version and the times in what a real server sends.
func TestDoctorFindsAnOldServerAndSkewedClocks(t *testing.T) {
	r, _ := running(t)
	through := func(pattern string, rewrite func(string) string) diagnosis {
		proxy := r.Proxy()
		found := regexp.MustCompile(pattern)
		proxy.Rewrite(func(line []byte) []byte { return []byte(found.ReplaceAllStringFunc(string(line), rewrite)) })
		return doctorInProcess(r, proxy.URL).faults(1)
	}
	through(`"version":"2\.\d\d`, func(string) string { return `"version":"2.11` }).
		has("fault", "server", "2.11", "upgrade it to 2.12")
	through(`"api":\{"level":\d`, func(string) string { return `"api":{"level":1` }).
		has("fault", "server", "JetStream runs on a server before 2.12")

	const stamp = `":"[-\d]{10}T[:\d]{8}`
	shift := func(by time.Duration) func(string) string {
		return func(field string) string {
			const layout = "2006-01-02T15:04:05"
			at := len(field) - len(layout)
			when, _ := time.Parse(layout, field[at:])
			return field[:at] + when.Add(by).Format(layout)
		}
	}
	through(`"(ts|time)`+stamp, shift(time.Minute)).has("fault", "clocks", "this host's clock", "behind")
	through(`"(ts|time)`+stamp, shift(-time.Minute)).has("fault", "clocks", "this host's clock", "ahead of")
	through(`"ts`+stamp, shift(time.Minute)).has("fault", "clocks", "the leader of ", "ahead of the clock of the server at")
}

func TestDoctorFindsAServerThatIsUnreachableOrHasNoJetStream(t *testing.T) {
	t.Parallel()
	r := rig.New(t, func(o *server.Options) { o.JetStream = false })
	doctorCommand(r).has("fault", "jetstream", "start nats-server with -js")
	proxy := r.Proxy()
	proxy.Sever()
	doctorCommand(r, "-s", proxy.URL).faults(1).has("fault", "server", "cannot reach")

	r = withAccount(t, "")
	doctorCommand(r).has("fault", "jetstream", "not enabled for this login's account")
}

func TestDoctorDoesNotWaitLongForAnAnswer(t *testing.T) {
	r, _ := running(t)
	proxy := r.Proxy()
	proxy.Drop(func(subject string) bool { return subject != "$SYS.REQ.USER.INFO" })
	d := doctorCommand(r, "-s", proxy.URL, "--timeout", "500ms").faults(2)
	d.has("fault", "jetstream", "does not answer")
	d.has("skipped", "streams", "JetStream does not answer")
	d.has("fault", "sidecars", "gives no answer")

	proxy.Drop(func(subject string) bool { return subject == "$JS.API.STREAM.INFO."+rig.Index })
	doctorCommand(r, "-s", proxy.URL, "--timeout", "3s").has("fault", "streams", "DELAYER_INDEX cannot be read")
}

func TestDoctorFindsEachUnsafeSettingAndItsFixWorks(t *testing.T) {
	r, s := running(t)
	type config = natsjs.StreamConfig
	r.Edit(rig.Log, func(c *config) { c.MaxAge = time.Hour })
	s.AwaitLog("unsafe settings")
	doctorInProcess(r, r.URL).faults(1).has("fault", "streams", "max_age")
	r.Edit(rig.Log, func(c *config) { c.MaxAge = 0 })
	s.Stop()

	for _, unsafe := range []struct {
		stream, flags string
		change        func(*config)
	}{
		{rig.Log, "--discard=new --max-age=0s --ack", func(c *config) {
			c.Discard = natsjs.DiscardOld
			c.MaxAge = time.Hour
			c.NoAck = true
		}},
		{rig.Log, "--max-msg-size=1040384", func(c *config) { c.MaxMsgSize = -1 }},
		{rig.Log, "'--transform-source=delay.>' '--transform-destination=_DELAYER.{{partition(16)}}.in.>'", func(c *config) {
			c.SubjectTransform = nil
		}},
		{rig.Pages, "--max-msgs-per-subject=-1 --no-allow-rollup", func(c *config) {
			c.MaxMsgsPerSubject = 1
			c.AllowRollup = true
		}},
		{rig.Index, "'--subjects=_DELAYER.*.index.>,_DELAYER.*.manifest' --max-msg-size=-1", func(c *config) {
			c.Subjects = c.Subjects[:1]
			c.MaxMsgSize = 1000
		}},
		{"DELAYER_DEAD", "--retention=limits", func(c *config) { c.Retention = natsjs.InterestPolicy }},
		{"KV_DELAYER_CANCEL", "--max-age=0s", func(c *config) { c.MaxAge = time.Hour }},
		{"KV_DELAYER_CONTROL", "--discard=new", func(c *config) { c.Discard = natsjs.DiscardOld }},
	} {
		safe := r.Open(unsafe.stream).CachedInfo().Config
		r.Edit(unsafe.stream, unsafe.change)
		command := doctorInProcess(r, r.URL).faults(2).has("fault", "streams", unsafe.stream).Command
		rig.Equal(t, "the fix", command, "nats stream edit "+unsafe.stream+" "+unsafe.flags+" --server="+r.URL)
		ran := runFix(t, command)
		if !ran {
			rig.Must(r.JS.UpdateStream(r.Ctx(), safe))(t)
		}
		doctorInProcess(r, r.URL).has("ok", "streams")
	}

	r.Edit(rig.Pages, func(c *config) { c.DenyPurge = true })
	r.Edit(rig.Index, func(c *config) { c.Metadata["delayer.format"] = "98" })
	rig.Must(0, r.JS.DeleteStream(r.Ctx(), "DELAYER_DEAD"))(t)
	rig.Must(0, r.JS.DeleteStream(r.Ctx(), "KV_DELAYER_CANCEL"))(t)
	rig.Must(r.JS.CreateKeyValue(r.Ctx(), natsjs.KeyValueConfig{Bucket: "DELAYER_CANCEL", Storage: natsjs.MemoryStorage}))(t)
	d := doctorInProcess(r, r.URL)
	rig.Equal(t, "the command", d.has("fault", "streams", "deny_purge", "no edit undoes that", "delayer export").Command, "")
	d.has("fault", "streams", "format 98", "upgrade delayer")
	d.has("warning", "streams", "missing: DELAYER_DEAD")
	d.has("warning", "streams", "KV_DELAYER_CANCEL is in memory")
}

func TestDoctorFindsAStreamThatCapturesTheDeploymentsSubjects(t *testing.T) {
	r := bare(t)
	r.Stream(natsjs.StreamConfig{Name: "MINE", Subjects: []string{"delay.x", "mail.>"}})
	doctorCommand(r).faults(1).has("fault", "subjects", "MINE", "delay.>")
	doctorCommand(r, "--subjects", "orders.>").faults(0)
	d := doctorCommand(r, "--name", "MAIL", "--prefix", "later").faults(2)
	d.has("fault", "subjects", "mail.api.>")
	d.has("fault", "subjects", "mail.dead.>")
	rig.Equal(t, "requests stored", r.State("MINE").Msgs, 0)
}

func TestDoctorFindsPartitionsWithNoOwnerAndAVacantIndex(t *testing.T) {
	r := bare(t)
	proxy := r.Proxy()
	proxy.Drop(func(subject string) bool { return subject == "_DELAYER.1.rec" })
	s := r.Launch(r.Connect(proxy.URL), sidecar.Config{Partitions: 2, InstanceCount: 2, InstanceIndexes: []int{0}})
	r.Eventually("one partition is claimed", func() bool {
		return slices.ContainsFunc(doctorInProcess(r, r.URL).Findings, func(f doctor.Finding) bool {
			return strings.Contains(f.Text, "dispatching partitions 1,")
		})
	})
	doctorInProcess(r, r.URL).has("fault", "partitions", "partitions 1,", "delayer assign show")
	proxy.Drop(nil)
	s.AwaitLog("partitions=0-1")
	r.AwaitEmpty()
	fix := doctorInProcess(r, r.URL).faults(0).has("warning", "partitions", "index 1 of 2 is vacant")
	r.CLI(0, strings.Fields(fix.Command)[1:]...)
	r.Eventually("no index is vacant", func() bool { return doctorInProcess(r, r.URL).Warnings == 0 })
}

func TestDoctorFindsTargetsThatRefuseAndASourceThatIsGone(t *testing.T) {
	if !hasSources {
		t.Skip("sources need nats-server 2.15")
	}
	r := withPrintedPermissions(t)
	r.Stream(events)
	r.Stream(natsjs.StreamConfig{Name: "FULL", Subjects: []string{"orders.full"}, MaxBytes: 1, Discard: natsjs.DiscardNew})
	source := sidecar.Source{Stream: events.Name, Filter: "later.>", Target: "orders.sourced.>"}
	r.Sidecar(sidecar.Config{Partitions: 1, Sources: []sidecar.Source{source}}, loginOptions("sidecar")...)
	for _, target := range []string{"orders.full", "orders.nobody's", "mail.\x1b[2J"} {
		r.Publish(target, "", now, "Delayer-Id:x")
		r.AwaitRefused(target, "x")
	}
	rig.Must(0, r.Client.Pause(r.Ctx(), "orders.paused.*"))(t)
	rig.Must(0, r.JS.DeleteStream(r.Ctx(), events.Name))(t)
	d := doctorCommand(r, loginFlags("operator")...).faults(4)
	d.has("fault", "targets", "orders.full", "1 waiting", "nats stream info FULL")
	d.has("fault", "targets", "start its subscriber", `delayer ls 'orders.nobody'\''s'`)
	d.has("fault", "targets", "allow the sidecar's login to publish to")
	d.has("warning", "targets", "delayer resume 'orders.paused.*'")
	d.has("fault", "sidecars", "source EVENTS")
	printed := r.CLI(1, append(loginFlags("operator"), "doctor")...)
	rig.Equal(t, "whether an escape reaches the terminal", strings.Contains(printed, "\x1b"), false)

	for i := range 20 {
		r.Publish("orders."+strconv.Itoa(i), "", now)
	}
	r.Eventually("all targets refuse", func() bool { return r.Status().Refusing == 23 })
	doctorInProcess(r, r.URL, asAdmin).has("fault", "targets", "3 more targets refuse")
}
