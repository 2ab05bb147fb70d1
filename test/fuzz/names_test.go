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

// FuzzKey checks that any text escapes to one valid token of a KV key. The text can be recovered
// from the token, which shows that no two texts share a key.
func FuzzKey(f *testing.F) {
	addSeeds(f, "order-42", "#18", "a.b=é", "=3D", "%41 +", "\x00\xff*>")
	validToken := regexp.MustCompile(`^[\w=-]*$`)
	f.Fuzz(func(t *testing.T, text string) {
		token := names.EscapeToken(text)
		if !validToken.MatchString(token) || len(token) > 3*len(text) {
			t.Fatalf("the token %q is invalid or too long", token)
		}
		recovered, err := url.PathUnescape(strings.ReplaceAll(token, "=", "%"))
		if recovered != text || err != nil {
			t.Fatalf("the token %q reads back as %q (%v)", token, recovered, err)
		}
		if subject := names.EscapeSubject(text); subject != strings.ReplaceAll(token, "=2E", ".") {
			t.Fatalf("the text escapes to the subject %q, but to the token %q", subject, token)
		}
	})
}

// simpleMatch is a slow but obviously correct version of names.Match, on lists of tokens.
func simpleMatch(pattern, subject []string) bool {
	if len(pattern) == 0 || len(subject) == 0 {
		return len(pattern) == len(subject)
	}
	switch pattern[0] {
	case ">":
		return true
	case "*", subject[0]:
		return simpleMatch(pattern[1:], subject[1:])
	default:
		return false
	}
}

// FuzzSubject checks the functions that match subjects, and that no pattern of --allow-targets can
// allow one of delayer's own subjects.
func FuzzSubject(f *testing.F) {
	f.Add("a.>", "a.b.c")
	f.Add("*.b", "a.b")
	f.Add("a.*", "a")
	f.Add(">", "delay.a")
	f.Add("$KV.b.>", "$KV.b.k")
	f.Add("$KV.*.>", "$KV.DELAYER_CANCEL.k")
	f.Add("a..b", "a b")
	f.Add("*", "_INBOX")
	reserved := []string{
		"delay.>", "delayer.api.>", "delayer.dead.>", "_DELAYER.>", "$JS.>", "$KV.DELAYER_CANCEL.>", "$KV.DELAYER_CONTROL.>",
	}
	f.Fuzz(func(t *testing.T, pattern, target string) {
		if fuzzing.Refused(t, deployment.CheckAllowPattern(pattern)) || refused(t, names.CheckSubject(target)) {
			return
		}

		// The target has no wildcard, so all of these must agree.
		matches := simpleMatch(strings.Split(pattern, "."), strings.Split(target, "."))
		for function, got := range map[string]bool{
			"Match":            names.Match(pattern, target),
			"Covers":           names.Covers(pattern, target),
			"Overlap":          names.Overlap(pattern, target),
			"Overlap reversed": names.Overlap(target, pattern),
		} {
			if got != matches {
				t.Fatalf("%s: got %v, want %v", function, got, matches)
			}
		}

		if refused(t, deployment.CheckAllowed(target, []string{pattern})) {
			return
		}
		usable := len(target) <= names.MaxTargetBytes && names.IsLiteral(deployment.Dead(target))
		if !matches || !usable || names.MatchAny(reserved, target) {
			t.Fatal("the target is allowed, and should not be")
		}
	})
}

// FuzzDeadLetter checks that any message can be published as a dead letter, and recovered from it.
func FuzzDeadLetter(f *testing.F) {
	for _, packed := range headerSeeds {
		f.Add("a.b", packed, []byte("body"))
	}
	f.Add("a.*", "Nats-Rollup:all\n", []byte{})
	f.Fuzz(func(t *testing.T, target, packed string, body []byte) {
		if target == "" {
			return // A subject is never empty.
		}
		wantHeaders := unpackHeaders(packed)
		reason := problem.Error{Code: problem.BadID, Text: "why"}
		msg := deadletter.Wrap(deployment, target, header.Pack(wantHeaders), body, reason)
		if !names.IsLiteral(msg.Subject) {
			t.Fatalf("the dead letter has the subject %q", msg.Subject)
		}
		for name := range msg.Header {
			if !header.IsPublishable(name) || header.IsBrokers(name) {
				t.Fatalf("the dead letter has the header %q", name)
			}
		}

		letter := deadletter.Unwrap(deployment, msg.Subject, msg.Header, msg.Data)
		gotHeaders := map[string][]string(letter.Header)
		isErrorHeader := func(name string, _ []string) bool { return header.IsError(name) }
		maps.DeleteFunc(wantHeaders, isErrorHeader)
		maps.DeleteFunc(gotHeaders, isErrorHeader)
		sameContent := bytes.Equal(letter.Body, body) && reflect.DeepEqual(gotHeaders, wantHeaders)
		if !sameContent || letter.Target != target || letter.Code != reason.Code {
			t.Fatalf("the message came back from %q as %+v", msg.Subject, letter)
		}
	})
}

// FuzzSource checks that an accepted source can be written and read again, and cannot feed itself.
func FuzzSource(f *testing.F) {
	addSeeds(f,
		"ORDERS:orders.later.>=orders.due.> delay=15m",
		"S : a.*.* = b.{{ wildcard(2) }}.$1, id-header=Order; start=first",
		"S:a=a",
		"S:a\x1b=a\x1b",
		"S:a=b dealy=1s",
		"S:a=b delay=0s",
		"S:a.*=b.$0",
		"S:a=b\u00a0 start=new",
		"S:a=b,Cancel hold=1 hour and 5 min; id-field=$.items[0].id",
		"S:cancel=cancel cancel",
		"S:a=b id-header=cancel cancel=no",
		"S:a=b cancle\x1b",
		"S:a=b id-field=$.$.a",
		"S:a=b id-field=a\x1b..b",
		"S:>=> cancel",
	)
	allSubjects := source.Scope{Names: deployment, Subjects: []string{">"}}
	f.Fuzz(func(t *testing.T, text string) {
		var parsed source.Source
		var err error
		fuzzing.Within(t, 1000*len(text), func() {
			parsed, err = source.Parse(text)
			if err == nil {
				err = source.Check([]source.Source{parsed}, allSubjects)
			}
		})
		if fuzzing.Refused(t, err) {
			return
		}
		again, err := source.Parse(parsed.Whole())
		if again != parsed || err != nil {
			t.Fatalf("%#v came back as %#v (%v)", parsed, again, err)
		}
		validPatterns := names.IsPattern(parsed.Filter) && names.IsPattern(parsed.Targets())
		feedsItself := !parsed.Cancel && names.Overlap(parsed.Filter, parsed.Targets())
		if !validPatterns || feedsItself || parsed.Filter == ">" {
			t.Fatalf("%#v is accepted", parsed)
		}
	})
}
