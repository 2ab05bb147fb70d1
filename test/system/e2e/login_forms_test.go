//go:build unix

package e2e

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"

	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

// settings are the parts of a login, by their names in a context.
type settings map[string]string

// flagFor has the name of the flag for a setting, where the two differ.
var flagFor = map[string]string{"user_jwt": "jwt", "user_seed": "seed", "socks_proxy": "socks-proxy"}

// loginBench gives one login to delayer and to the nats CLI.
type loginBench struct {
	*rig.Rig
	nats string
	// dir has the context, the files of secrets, and stand-ins for the programs op and nsc.
	dir string
	env []string
}

func newLoginBench(r *rig.Rig, login nats.Option) *loginBench {
	t := r.T
	t.Helper()
	b := &loginBench{Rig: r, nats: rig.Tool(t, rig.Must(filepath.Abs("../../../bin/nats"))(t)), dir: t.TempDir()}
	b.env = []string{"PATH=" + b.dir + ":" + os.Getenv("PATH"), "SECRETS=" + b.dir, "XDG_CONFIG_HOME=" + b.dir}
	b.write("op", "#!/bin/sh\ncat \"$SECRETS/${2##*/}\"\n")
	b.write("nsc", fmt.Sprintf("#!/bin/sh\necho '{\"user_creds\":%q,\"operator\":{\"service\":[%q]}}'\n",
		filepath.Join(b.dir, "CREDS"), r.URL))
	r.Sidecar(sidecar.Config{Partitions: 1}, login)
	return b
}

func (b *loginBench) write(name, content string) string {
	path := filepath.Join(b.dir, name)
	rig.Must(0, os.WriteFile(path, []byte(content), 0o700))(b.T)
	return path
}

// references returns each way to refer to a secret.
func (b *loginBench) references(name, secret string) []string {
	b.env = append(b.env, name+"="+secret)
	return []string{
		"file://" + b.write(name, secret+"\n"),
		"FILE://$SECRETS/" + name,
		"env://" + name,
		"op://vault/item/" + name,
		"data:;base64," + base64.StdEncoding.EncodeToString([]byte(secret)),
	}
}

// try reports which of the programs connect, given a context, flags and variables.
func (b *loginBench) try(context, flags, variables settings) (delayer, cli bool) {
	t := b.T
	t.Helper()
	stored := settings{"url": b.URL}
	maps.Copy(stored, context)
	b.write("context.json", string(rig.Must(json.Marshal(stored))(t)))
	args := []string{"--context", "context.json"}
	env := b.env[:len(b.env):len(b.env)]
	flagName := func(setting string) string {
		if name, differs := flagFor[setting]; differs {
			return name
		}
		return setting
	}
	for setting, value := range flags {
		args = append(args, "--"+flagName(setting)+"="+value)
	}
	for setting, value := range variables {
		env = append(env, "NATS_"+strings.ToUpper(flagName(setting))+"="+value)
	}

	ours := rig.Command(t, env, append(args, "ls")...)
	theirs := exec.CommandContext(t.Context(), b.nats, append(args, "pub", "a", "b")...)
	theirs.Env = env
	ours.Dir = b.dir
	theirs.Dir = b.dir
	return rig.Run(t, ours).Exit == 0, rig.Run(t, theirs).Exit == 0
}

// agree requires that both programs connect, or that neither does.
func (b *loginBench) agree(want bool, context, flags, variables settings) {
	b.T.Helper()
	if delayer, cli := b.try(context, flags, variables); delayer != want || cli != want {
		b.T.Errorf("the context %v, the flags %v and the variables %v: delayer connects: %v; nats connects: %v",
			context, flags, variables, delayer, cli)
	}
}

// takesEverywhere requires that a login works in a context, in flags and in variables.
func (b *loginBench) takesEverywhere(login settings) {
	b.T.Helper()
	b.agree(true, login, nil, nil)
	b.agree(true, nil, login, nil)
	b.agree(true, nil, nil, login)
}

func TestAPasswordIsTakenAsTheNATSCommandTakesIt(t *testing.T) {
	t.Parallel()
	login := nats.UserInfo("me", "right")
	r := rig.New(t, func(o *server.Options) { o.Users = []*server.User{{Username: "me", Password: "right"}} }, login)
	b := newLoginBench(r, login)
	for _, form := range b.references("PASSWORD", "right") {
		b.takesEverywhere(settings{"user": "me", "password": form})
	}

	right, wrong := settings{"user": "me", "password": "right"}, settings{"user": "me", "password": "wrong"}
	b.agree(false, wrong, nil, nil)
	b.agree(true, wrong, settings{"password": "right"}, nil)
	b.agree(false, right, nil, settings{"password": "wrong"})
	b.agree(true, wrong, settings{"password": "right"}, wrong)
	b.agree(true, right, nil, settings{"token": "unused"})
	b.agree(true, settings{"user": "me", "password": "right", "creds": "missing"}, nil, nil)
	b.agree(true, settings{"creds": "missing"}, right, nil)
	b.agree(true, settings{"socks_proxy": "socks5://" + strings.TrimPrefix(r.URL, "nats://")},
		settings{"socks_proxy": "none", "user": "me", "password": "right"}, nil)
}

func TestATokenIsTakenAsTheNATSCommandTakesIt(t *testing.T) {
	t.Parallel()
	r := rig.New(t, func(o *server.Options) { o.Authorization = "right" }, nats.Token("right"))
	b := newLoginBench(r, nats.Token("right"))
	for _, form := range b.references("TOKEN", "right") {
		b.takesEverywhere(settings{"token": form})
	}
	b.agree(true, settings{"token": "wrong"}, settings{"user": "env://TOKEN"}, nil)
	b.agree(false, settings{"token": "right"}, settings{"token": "wrong"}, nil)
	b.agree(true, settings{"token": "right"}, settings{"user": "unused", "password": "unused"}, nil)
}

func TestAnNKeyIsTakenAsTheNATSCommandTakesIt(t *testing.T) {
	t.Parallel()
	user := rig.Must(nkeys.CreateUser())(t)
	public := rig.Must(user.PublicKey())(t)
	login := nats.Nkey(public, user.Sign)
	b := newLoginBench(rig.New(t, func(o *server.Options) { o.Nkeys = []*server.NkeyUser{{Nkey: public}} }, login), login)
	for _, form := range append(b.references("NKEY", string(rig.Must(user.Seed())(t))), "$SECRETS/NKEY") {
		b.takesEverywhere(settings{"nkey": form})
	}

	// This is the one difference in precedence: the nats CLI prefers a context's user to the flag.
	delayer, cli := b.try(settings{"user": "other", "password": "other"}, settings{"nkey": "NKEY"}, nil)
	rig.Equal(t, "who connects", [2]bool{delayer, cli}, [2]bool{true, false})
}

func TestCredentialsAreTakenAsTheNATSCommandTakesThem(t *testing.T) {
	t.Parallel()
	r, token, seed := underOperator(t, func(limits *jwt.OperatorLimits) { limits.DiskStorage, limits.MemoryStorage = -1, -1 })
	b := newLoginBench(r, nats.UserJWTAndSeed(token, string(seed)))
	creds := string(rig.Must(jwt.FormatUserConfig(token, seed))(t))
	for _, form := range append(b.references("CREDS", creds), "CREDS", "nsc://operator/account/user") {
		b.takesEverywhere(settings{"creds": form})
	}
	seeds := append(b.references("SEED", string(seed)), string(seed))
	for i, form := range append(b.references("JWT", token), token) {
		b.takesEverywhere(settings{"user_jwt": form, "user_seed": seeds[i]})
	}
	b.agree(true, settings{"url": "", "nsc": "nsc://operator/account/user"}, nil, nil)
	b.agree(true, settings{"user_jwt": token}, settings{"user_seed": string(seed)}, nil)
	b.agree(true, settings{"user_seed": string(seed)}, nil, settings{"user_jwt": token})
	b.agree(true, settings{"creds": "CREDS"}, settings{"token": "for an auth callout"}, nil)
	b.agree(false, nil, settings{"user_jwt": token}, nil)

	// Unlike the nats CLI, delayer also takes files that were saved on Windows.
	onWindows := b.write("windows.creds", string(savedOnWindows([]byte(creds))))
	context := savedOnWindows(fmt.Appendf(nil, "{\n%q: %q,\n%q: %q\n}", "url", r.URL, "creds", onWindows))
	r.CLI(0, "ls", "--context", b.write("windows.json", string(context)))
}

func TestABearerTokenIsTakenAsTheNATSCommandTakesIt(t *testing.T) {
	t.Parallel()
	operator, account := rig.Must(nkeys.CreateOperator())(t), rig.Must(nkeys.CreateAccount())(t)
	publicOf := func(pair nkeys.KeyPair) string { return rig.Must(pair.PublicKey())(t) }
	system := publicOf(rig.Must(nkeys.CreateAccount())(t))
	resolver := &server.MemAccResolver{}
	claims := jwt.NewAccountClaims(publicOf(account))
	claims.Limits.DiskStorage, claims.Limits.MemoryStorage = -1, -1
	rig.Must(0, resolver.Store(claims.Subject, rig.Must(claims.Encode(operator))(t)))(t)
	rig.Must(0, resolver.Store(system, rig.Must(jwt.NewAccountClaims(system).Encode(operator))(t)))(t)
	user := jwt.NewUserClaims(publicOf(rig.Must(nkeys.CreateUser())(t)))
	user.BearerToken = true
	token := rig.Must(user.Encode(account))(t)

	login := nats.UserJWT(func() (string, error) { return token, nil }, func([]byte) ([]byte, error) { return nil, nil })
	r := rig.New(t, func(o *server.Options) {
		o.TrustedKeys = []string{publicOf(operator)}
		o.AccountResolver = resolver
		o.SystemAccount = system
	}, login)
	newLoginBench(r, login).takesEverywhere(settings{"user_jwt": token})
}
