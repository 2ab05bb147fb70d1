package names

import (
	"strconv"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
)

func TestPartitionIsTheServersOwn(t *testing.T) {
	d, _ := New("", "later.on")
	transform, err := server.NewSubjectTransform("later.on.>", "{{partition(7)}}.>")
	if err != nil {
		t.Fatal(err)
	}
	for i := range 200 {
		target := "orders.é" + strconv.Itoa(i)
		got := strconv.Itoa(d.Partition(target, 7)) + "." + target
		if want := transform.TransformSubject(d.Publish(target)); got != want {
			t.Fatalf("got %s, want %s", got, want)
		}
	}
}

func TestMatchIsTheServersOwn(t *testing.T) {
	for _, pattern := range []string{">", "*", "a", "a.*", "a.>", "*.b", "a.b", "a.*.c", "a*"} {
		for _, subject := range []string{"a", "b", "ab", "a.b", "a.b.c", "b.b"} {
			if got, want := Match(pattern, subject), server.SubjectsCollide(pattern, subject); got != want {
				t.Errorf("Match(%q, %q) is %v", pattern, subject, got)
			}
		}
	}
}

func TestBadNamesAndPrefixesAreRefused(t *testing.T) {
	for _, c := range [][2]string{
		{"a.b", ""}, {"a b", ""}, {"", "delayer"}, {"", "delayer.api"}, {"", "delayer.dead.x"}, {"Jobs", "jobs"},
		{"", "$JS"}, {"", "_DELAYER"}, {"", "a.*"}, {"", "a..b"},
	} {
		if _, err := New(c[0], c[1]); err == nil {
			t.Errorf("name %q with prefix %q was accepted", c[0], c[1])
		}
	}
	d, err := New(" jobs ", "later.")
	if err != nil || d.LogStream() != "JOBS_LOG" || d.API("get", "x") != "jobs.api.get.x" || d.Publish("x") != "later.x" {
		t.Errorf("got %+v (%v)", d, err)
	}
}

func TestTargets(t *testing.T) {
	d, _ := New("", "")
	for _, c := range []struct {
		target, allow string
		ok            bool
	}{
		{"orders.timeout", "", true},
		{"delayed.x", "", true},
		{"orders.x", "orders.>", true},
		{"$KV.flags.x", "$KV.flags.>", true},
		{"mail.x", "orders.>", false},
		{"$KV.flags.x", "", false},
		{"$KV.flags.x", ">", false},
		{"$KV.flags.x", "*.flags.x", false},
		{"$JS.API.STREAM.DELETE.X", ">", false},
		{"_INBOX.x", "", false},
		{"delay.x", "", false},
		{"delayer.api.cancel.x", "", false},
		{"delayer.dead.x", "", false},
		{"a.*", "", false},
		{"", "", false},
		{strings.Repeat("x", MaxTargetBytes+1), "", false},
	} {
		if err := d.CheckAllowed(c.target, strings.Fields(c.allow)); (err == nil) != c.ok {
			t.Errorf("target %q with %q allowed: %v", c.target, c.allow, err)
		}
	}
	for _, pattern := range []string{"$JS.>", "_INBOX.>", "$KV.>", "$KV.*.x", "$KV.DELAYER_CANCEL.>", "a..b"} {
		if d.CheckAllowPattern(pattern) == nil {
			t.Errorf("--allow-targets %s was accepted", pattern)
		}
	}
}

func TestEscaping(t *testing.T) {
	if got := EscapeToken("#a.b=é-_Z9") + " " + EscapeSubject("a/b.c"); got != "=23a=2Eb=3D=C3=A9-_Z9 a=2Fb.c" {
		t.Fatalf("got %s", got)
	}
}
