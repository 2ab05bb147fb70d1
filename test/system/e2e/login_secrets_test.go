package e2e

import (
	"encoding/base64"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"

	"github.com/nats-delayer/delayer/test/internal/rig"
)

// hunter2 is a password, of which nothing but its place says that it is one.
const hunter2 = "hunter2"

func requireHidden(t *testing.T, what, output string, secrets ...string) {
	t.Helper()
	for _, secret := range secrets {
		if strings.Contains(output, secret) {
			t.Errorf("%s shows %s:\n%s", what, secret, output)
		}
	}
}

func TestASecretInTheWrongPlaceIsNotPrinted(t *testing.T) {
	t.Parallel()
	r := rig.New(t, func(o *server.Options) { o.Authorization = "right" }, nats.Token("right"))
	user := rig.Must(nkeys.CreateUser())(t)
	seed := string(rig.Must(user.Seed())(t))
	token := rig.Must(jwt.NewUserClaims(rig.Must(user.PublicKey())(t)).Encode(rig.Must(nkeys.CreateAccount())(t)))(t)
	creds := string(rig.Must(jwt.FormatUserConfig(token, []byte(seed)))(t))
	encoded := base64.StdEncoding.EncodeToString([]byte(creds))
	withLogin := strings.Replace(r.URL, "//", "//me:"+hunter2+"@", 1)
	secrets := []string{hunter2, seed[10:30], token[len(token)-20:], encoded[100:120]}

	mistakes := [][]string{
		{"--password=env://" + hunter2, "--user=me"},
		{"--token=file://" + hunter2},
		{"--creds=env://" + seed},
		{"--nkey=file://" + seed},
		{"--creds=data:;base64," + encoded + "!"},
		{"--creds=" + tempFile(t, "user.nk", []byte(seed))},
		{"--jwt=" + seed, "--seed=" + token},
		{"--server=nats://me:" + hunter2},
		{"--server=" + withLogin},
		{"--socks-proxy=me:" + hunter2 + "/@" + strings.TrimPrefix(r.URL, "nats://")},
		{"--context=" + tempFile(t, "cut.json", []byte(`{"password":`+hunter2))},
		{`--context={"password":"` + hunter2 + `"}`},
		{"-password=" + hunter2},
		{withLogin},
		{seed},
		{token},
		{"--", creds},
		{"--timeout=" + withLogin},
	}
	for _, pasted := range []string{seed, token, creds, encoded, withLogin, "data:" + encoded} {
		for _, flag := range []string{"creds", "nkey", "tlsca", "context"} {
			mistakes = append(mistakes, []string{"--" + flag + "=" + pasted})
		}
	}
	for _, mistake := range mistakes {
		for _, command := range [][]string{{"status", "--json"}, {"doctor"}, {"serve", "--http=off"}} {
			args := slices.Concat(command, mistake)
			requireHidden(t, fmt.Sprintf("delayer %q", args), r.CLI(1, args...), secrets...)
		}
	}
}

func TestAWorkingLoginIsNotPrinted(t *testing.T) {
	t.Parallel()
	r := rig.New(t, func(o *server.Options) { o.Authorization = hunter2 }, nats.Token(hunter2))
	env := []string{"NATS_URL=" + strings.Replace(r.URL, "//", "//"+hunter2+"@", 1), "NATS_TOKEN=" + hunter2}
	p := rig.Spawn(t, rig.Command(t, env, "serve", "--http=off", "--log-level=debug", "--partitions=1"))
	p.AwaitLog("msg=dispatching")
	r.Server.Stop()
	p.AwaitLog("not connected")
	r.StartServer()
	r.AwaitEmpty()

	for _, args := range [][]string{
		{"status"}, {"status", "--json"}, {"doctor"}, {"doctor", "--json"}, {"assign"}, {"--help"}, {"serve", "--help"},
	} {
		result := rig.Run(t, rig.Command(t, env, args...))
		requireHidden(t, fmt.Sprintf("delayer %q", args), result.Out+result.Err, hunter2)
	}
	requireHidden(t, "the log", p.String(), hunter2)
}

func TestTheEmbeddedServerTakesAReferenceAndLogsNoToken(t *testing.T) {
	t.Parallel()
	address := rig.FreeAddress(t)
	p := rig.Spawn(t, rig.Command(t, []string{"MINE=" + hunter2}, "serve", "--embedded", "--listen", address,
		"--store", t.TempDir(), "--token=env://MINE", "--http=off", "--log-level=debug", "--partitions=1"))
	p.AwaitLog("msg=dispatching")
	status := func(token string) int {
		return rig.Run(t, rig.Command(t, nil, "ls", "-s", address, "--token", token)).Exit
	}
	rig.Equal(t, "the exit status with the token", status(hunter2), 0)
	rig.Equal(t, "the exit status with another", status(hunter2+"!"), 1)
	p.Signal(os.Interrupt)
	p.Exit()
	requireHidden(t, "the log", p.String(), hunter2)
}

func TestTheSecondNamesOfTheNATSCommandsFlagsWork(t *testing.T) {
	t.Parallel()
	r := rig.New(t, func(o *server.Options) { o.JetStreamDomain = "hub" })
	r.Serve("--domain=hub", "--tls-first=false", "--partitions=1").AwaitLog("msg=dispatching")
}
