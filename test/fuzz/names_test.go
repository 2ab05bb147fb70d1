package fuzz

import (
	"bytes"
	"maps"
	"net/url"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/nats-delayer/delayer/internal/testutil/fuzzing"
	"github.com/nats-delayer/delayer/internal/wire/deadletter"
	"github.com/nats-delayer/delayer/internal/wire/header"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/internal/wire/problem"
	"github.com/nats-delayer/delayer/internal/wire/source"
)

var deployment, _ = names.New("", "")

func FuzzKey(f *testing.F) {
	seed(f, "order-42", "#18", "a.b=é", "=3D", "%41 +", "\x00\xff*>")
	token := regexp.MustCompile(`^[\w=-]*$`)
	f.Fuzz(func(t *testing.T, text string) {
		key := names.EscapeToken(text)
		// What can be read back is no other text's key.
		if back, err := url.PathUnescape(strings.ReplaceAll(key, "=", "%")); back != text || err != nil || !token.MatchString(key) || len(key) > 3*len(text) {
			t.Fatalf("the key %q reads back as %q (%v)", key, back, err)
		}
		if subject := names.EscapeSubject(text); subject != strings.ReplaceAll(key, "=2E", ".") {
			t.Fatalf("as a subject it is %q, and as a token %q", subject, key)
		}
	})
}

// covers is Match, the slow way.
func covers(pattern, subject []string) bool {
	if len(pattern) == 0 || len(subject) == 0 {
		return len(pattern) == len(subject)
	}
	return pattern[0] == ">" || (pattern[0] == "*" || pattern[0] == subject[0]) && covers(pattern[1:], subject[1:])
}

func FuzzSubject(f *testing.F) {
	for _, pair := range [][2]string{{"a.>", "a.b.c"}, {"*.b", "a.b"}, {"a.*", "a"}, {">", "delay.a"}, {"$KV.b.>", "$KV.b.k"}, {"$KV.*.>", "$KV.DELAYER_CANCEL.k"}, {"a..b", "a b"}, {"*", "_INBOX"}} {
		f.Add(pair[0], pair[1])
	}
	f.Fuzz(func(t *testing.T, pattern, target string) {
		if fuzzing.Refused(t, deployment.CheckAllowPattern(pattern)) || refused(t, names.CheckSubject(target)) {
			return
		}
		want := covers(strings.Split(pattern, "."), strings.Split(target, "."))
		if got := [...]bool{names.Match(pattern, target), names.Covers(pattern, target), names.Overlap(pattern, target), names.Overlap(target, pattern)}; got != [...]bool{want, want, want, want} {
			t.Fatalf("got %v, want all %v", got, want)
		}
		if refused(t, deployment.CheckAllowed(target, []string{pattern})) {
			return
		}
		own := []string{"delay.>", "delayer.api.>", "delayer.dead.>", "_DELAYER.>", "$JS.>", "$KV.DELAYER_CANCEL.>", "$KV.DELAYER_CONTROL.>"}
		if !want || names.MatchAny(own, target) || len(target) > names.MaxTargetBytes || !names.IsLiteral(deployment.Dead(target)) {
			t.Fatal("it is allowed")
		}
	})
}

func FuzzDeadLetter(f *testing.F) {
	for _, packed := range headerSeeds {
		f.Add("a.b", packed, []byte("body"))
	}
	f.Add("a.*", "Nats-Rollup:all\n", []byte{})
	f.Fuzz(func(t *testing.T, target, packed string, body []byte) {
		if target == "" {
			return // no subject is
		}
		want := unpacked(packed)
		msg := deadletter.Wrap(deployment, target, header.Pack(want), body, problem.Error{Code: problem.BadID, Text: "why"})
		for name := range msg.Header {
			if !header.IsPublishable(name) || header.IsBrokers(name) {
				t.Fatalf("the letter has the header %q", name)
			}
		}
		letter := deadletter.Unwrap(deployment, msg.Subject, msg.Header, msg.Data)
		for _, h := range []map[string][]string{want, letter.Header} {
			maps.DeleteFunc(h, func(name string, _ []string) bool { return header.IsError(name) })
		}
		if !names.IsLiteral(msg.Subject) || !bytes.Equal(letter.Body, body) || letter.Target != target || letter.Code != problem.BadID || !reflect.DeepEqual(map[string][]string(letter.Header), want) {
			t.Fatalf("it came back from %q as %q", msg.Subject, letter)
		}
	})
}

var anywhere = source.Scope{Names: deployment, Subjects: []string{">"}}

func FuzzSource(f *testing.F) {
	seed(f, "ORDERS:orders.later.>=orders.due.> delay=15m", "S : a.*.* = b.{{ wildcard(2) }}.$1, id-header=Order; start=first", "S:a=a", "S:a\x1b=a\x1b", "S:a=b dealy=1s", "S:a=b delay=0s", "S:a.*=b.$0", "S:a=b\u00a0 start=new")
	f.Fuzz(func(t *testing.T, text string) {
		var s source.Source
		var err error
		fuzzing.Within(t, 1000*len(text), func() {
			if s, err = source.Parse(text); err == nil {
				err = source.Check([]source.Source{s}, anywhere)
			}
		})
		if fuzzing.Refused(t, err) {
			return
		}
		if again, err := source.Parse(s.Whole()); again != s || err != nil {
			t.Fatalf("%#v came back as %#v (%v)", s, again, err)
		}
		if !names.IsPattern(s.Filter) || !names.IsPattern(s.Targets()) || names.Overlap(s.Filter, s.Targets()) {
			t.Fatalf("%#v is accepted", s)
		}
	})
}
