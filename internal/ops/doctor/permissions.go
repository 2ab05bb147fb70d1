package doctor

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/names"
)

// userInfoSubject is where a client asks the server about its own login.
const userInfoSubject = "$SYS.REQ.USER.INFO"

// userInfo is the part of the server's answer that the doctor uses.
type userInfo struct {
	Server struct {
		ID       string
		Time     time.Time
		Metadata map[string]string
	}
	Data *struct {
		// Permissions is nil if the login may do anything.
		Permissions *permissions
	}
}

// permissions are a login's permissions, as the server reports them.
type permissions struct {
	Publish   subjectRules
	Subscribe subjectRules
	// Responses is set if the login has allow_responses.
	Responses *struct{}
}

// subjectRules are the patterns that a login may and may not use. A nil Allow allows everything.
type subjectRules struct {
	Allow []string
	Deny  []string
}

// satisfy reports whether the rules allow what is needed.
func (r subjectRules) satisfy(n need) bool {
	for _, denied := range r.Deny {
		if names.Covers(denied, n.subject) {
			return false
		}
	}
	if r.Allow == nil {
		return true
	}
	isEnough := names.Covers
	if n.partial {
		isEnough = names.Overlap
	}
	return slices.ContainsFunc(r.Allow, func(allowed string) bool {
		pattern, _, _ := strings.Cut(allowed, " ") // A queue group may follow the pattern.
		return isEnough(pattern, n.subject)
	})
}

// readPermissions asks the server for the login's permissions, and notes the server's clock and
// metadata. It returns nil if the login may do anything. Any error is a skipReason.
func (e *exam) readPermissions(ctx context.Context) (*permissions, error) {
	sent := time.Now()
	info, err := ask(ctx, e.asker, e.requestUserInfo)
	if isSkipReason(err) {
		return nil, err
	}
	if err != nil || info.Data == nil {
		return nil, skipReason("the login's permissions are unknown: the server does not tell them on " + userInfoSubject)
	}
	e.addClockReading("the server at "+e.conn.ConnectedAddr(), sent, info.Server.Time)
	e.serverMetadata = info.Server.Metadata
	return info.Data.Permissions, nil
}

// requestUserInfo waits for the connected server's answer, and ignores any others. On a leaf node the
// hub answers too, with the permissions of the leaf node's connection instead of the login's.
func (e *exam) requestUserInfo(ctx context.Context) (userInfo, error) {
	replies, err := e.conn.SubscribeSync(e.conn.NewInbox())
	if err != nil {
		return userInfo{}, err
	}
	defer func() { _ = replies.Unsubscribe() }()
	if err := e.conn.PublishRequest(userInfoSubject, replies.Subject, nil); err != nil {
		return userInfo{}, err
	}
	for {
		reply, err := replies.NextMsgWithContext(ctx)
		if err != nil {
			return userInfo{}, err
		}
		var info userInfo
		err = json.Unmarshal(reply.Data, &info)
		if err == nil && info.Server.ID == e.conn.ConnectedServerId() {
			return info, nil
		}
	}
}

// checkPermissions compares the login's permissions with what its role needs. It takes the results
// of readPermissions.
func (e *exam) checkPermissions(login *permissions, err error) {
	switch {
	case e.asker.inboxDenied:
		return // checkInbox reports this.
	case err != nil:
		e.findings.add(permissionsCheck, Skipped, "%v", err)
		return
	case login == nil:
		e.findings.add(permissionsCheck, OK, "this login may do anything")
		return
	}

	deployment := e.config.Names
	role := e.roleOf(login)
	switch role {
	case publisherRole:
		e.checkRules(role, "publish", login.Publish, publisherNeeds(deployment))
	case operatorRole:
		e.checkRules(role, "publish", login.Publish, operatorNeeds(deployment))
	default:
		needs := sidecarNeeds(deployment, e.streamsWithoutInfo())
		if login.Responses == nil {
			// Without allow_responses, a sidecar needs a permission to answer requests.
			needs = append(needs, partOf("_INBOX.>"))
		}
		e.checkRules(role, "publish", login.Publish, needs)
		e.checkRules(role, "subscribe", login.Subscribe, sidecarSubscriptions(deployment))
		e.checkFullStorageRules(login)
	}
	e.findings.pass(permissionsCheck, "this login has what the %s needs", role)
}

// checkRules adds a fault that lists the needs that the rules do not satisfy, if there are any. verb
// is "publish" or "subscribe".
func (e *exam) checkRules(role, verb string, rules subjectRules, needs []need) {
	missing := e.unsatisfied(rules, needs)
	if missing == "" {
		return
	}
	finding := e.findings.add(permissionsCheck, Fault, "this login may not %s to all subjects that the %s needs", verb, role).
		fix("allow it to " + verb + " to " + missing + ", or give its real role with --role")
	if strings.Contains(missing, ".STREAM.CREATE.") {
		finding.fix(finding.Fix + "; it needs no STREAM.CREATE once an administrator has run this command").
			command(e.commands.withLayout("provision", e.config.Layout, "--apply"))
	}
}

// checkFullStorageRules warns if a sidecar's login could not close the log. The sidecar works without that, until
// the storage is full.
func (e *exam) checkFullStorageRules(login *permissions) {
	d := e.config.Names
	if missing := e.unsatisfied(login.Publish, []need{allOf(jsAPI + "STREAM.UPDATE." + d.LogStream())}); missing != "" {
		e.findings.add(permissionsCheck, Warning,
			"this login may not close the log to publishers, so deliveries can stop when storage is full").
			fix("allow it to publish to " + missing)
	}
	if missing := e.unsatisfied(login.Subscribe, []need{partOf(d.Publish(">"))}); missing != "" {
		e.findings.add(permissionsCheck, Warning,
			`this login may not tell publishers that storage is full, so they would get "no responders"`).
			fix("allow it to subscribe to " + missing)
	}
}

// unsatisfied lists the subjects of the needs that the rules do not satisfy. It returns "" if there are none.
func (e *exam) unsatisfied(rules subjectRules, needs []need) string {
	var missing []string
	for _, n := range needs {
		n.subject = e.subjectAsChecked(n.subject)
		if !rules.satisfy(n) {
			missing = append(missing, `"`+n.subject+`"`)
		}
	}
	return strings.Join(missing, ", ")
}

// checkInbox adds a fault if the server has denied the login its own inbox during any request.
func (e *exam) checkInbox() {
	if e.asker.inboxDenied {
		inboxes := cmp.Or(e.conn.Opts.InboxPrefix, "_INBOX") + ".>"
		e.findings.add(permissionsCheck, Fault,
			"this login may not subscribe to %s, so it cannot receive replies", inboxes).
			fix("give the --inbox-prefix that its permissions allow, or allow it to subscribe to that subject")
	}
}

// roleOf returns the configured role. If there is none, it infers the role from subjects that only a
// sidecar, or only a sidecar and an operator, would be allowed to publish to.
func (e *exam) roleOf(login *permissions) string {
	mayPublish := func(pattern string) bool {
		return login.Publish.satisfy(partOf(e.subjectAsChecked(pattern)))
	}
	d := e.config.Names
	switch {
	case e.config.Role != "":
		return e.config.Role
	case mayPublish(d.Inner(">")), mayPublish(d.Dead(">")):
		return sidecarRole
	case mayPublish(d.API(api.Pause, "")), mayPublish(jsAPI + "STREAM.MSG.GET." + d.DeadStream()):
		return operatorRole
	default:
		return publisherRole
	}
}

// subjectAsChecked returns a subject in the form in which the server checks it against permissions.
// Requests to JetStream, and writes to a bucket, carry the prefix of the JetStream domain. A server
// strips the prefix of its own domain before the check, but leaves that of any other domain in place.
func (e *exam) subjectAsChecked(subject string) string {
	rest, isAPI := strings.CutPrefix(subject, jsAPI)
	carriesPrefix := isAPI || strings.HasPrefix(subject, "$KV.")
	if carriesPrefix && !e.isJetStreamLocal() {
		return provision.APIPrefix(e.js) + rest
	}
	return subject
}
