package doctor

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/provision"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/names"
)

const userInfo = "$SYS.REQ.USER.INFO"

// grants are a login's permissions, as the server reports them. Nil is no limit.
type grants struct {
	Publish, Subscribe rules
	// Responses is allow_responses.
	Responses *struct{}
}

type rules struct{ Allow, Deny []string }

func (r rules) admit(n need) bool {
	reaches := names.Covers
	if n.inPart {
		reaches = names.Overlap
	}
	return !slices.ContainsFunc(r.Deny, func(denied string) bool { return names.Covers(denied, n.subject) }) &&
		(r.Allow == nil || slices.ContainsFunc(r.Allow, func(allowed string) bool {
			subject, _, _ := strings.Cut(allowed, " ") // a queue group may follow
			return reaches(subject, n.subject)
		}))
}

type loginInfo struct {
	Server struct {
		ID   string
		Time time.Time
	}
	Data *struct{ Permissions *grants }
}

// ownInfo waits for this server's answer. One beyond a leaf node's link answers too, with the link's permissions.
func (e *exam) ownInfo(ctx context.Context) (loginInfo, error) {
	replies, err := e.conn.SubscribeSync(e.conn.NewInbox())
	if err != nil {
		return loginInfo{}, err
	}
	defer func() { _ = replies.Unsubscribe() }()
	for err = e.conn.PublishRequest(userInfo, replies.Subject, nil); err == nil; {
		var reply *nats.Msg
		var info loginInfo
		if reply, err = replies.NextMsgWithContext(ctx); err == nil && json.Unmarshal(reply.Data, &info) == nil && info.Server.ID == e.conn.ConnectedServerId() {
			return info, nil
		}
	}
	return loginInfo{}, err
}

func (e *exam) askLogin(ctx context.Context) (*grants, error) {
	sent := time.Now()
	info, err := ask(ctx, e, e.ownInfo)
	if errors.As(err, new(obstacle)) {
		return nil, err
	} else if err != nil || info.Data == nil {
		return nil, obstacle("the server does not tell them on " + userInfo)
	}
	e.readClock("the server at "+e.conn.ConnectedAddr(), sent, info.Server.Time)
	return info.Data.Permissions, nil
}

func (e *exam) checkPermissions(login *grants, err error) {
	if e.deaf != nil || e.skipped(permissions, err) {
		return
	}
	if login == nil {
		e.add(permissions, OK, "this login may do anything")
		return
	}
	role := e.roleOf(login)
	publish, subscribe := e.needs(role)
	if role == sidecar && login.Responses == nil {
		publish = append(publish, inPart("_INBOX.>"))
	}
	lacks := func(verb string, granted rules, needs []need) {
		var missing []string
		for _, n := range needs {
			if n.subject = e.asChecked(n.subject); !granted.admit(n) {
				missing = append(missing, `"`+n.subject+`"`)
			}
		}
		if missing != nil {
			e.add(permissions, Fault, "this login may not %s to all that the %s needs", verb, role).
				fix("allow it to "+verb+" to "+strings.Join(missing, ", ")+", or name its --role", "")
		}
	}
	lacks("publish", login.Publish, publish)
	lacks("subscribe", login.Subscribe, subscribe)
	e.pass(permissions, "this login has what the %s needs", role)
}

func (e *exam) roleOf(login *grants) string {
	may := func(subjects ...string) bool {
		return slices.ContainsFunc(subjects, func(subject string) bool { return login.Publish.admit(inPart(e.asChecked(subject))) })
	}
	switch n := e.Names; {
	case e.Role != "":
		return e.Role
	case may(n.Inner(">"), n.Dead(">")):
		return sidecar
	case may(n.API(api.Pause, ""), jsAPI+"STREAM.MSG.GET."+n.DeadStream()):
		return operator
	}
	return publisher
}

// asChecked spells a subject as the server checks it: it maps its own domain away first, and no other.
func (e *exam) asChecked(subject string) string {
	if rest, isAPI := strings.CutPrefix(subject, natsjs.DefaultAPIPrefix); !e.isLocal() && (isAPI || strings.HasPrefix(subject, "$KV.")) {
		return provision.APIPrefix(e.js) + rest
	}
	return subject
}
