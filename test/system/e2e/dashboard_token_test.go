package e2e

import (
	"encoding/json"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

// tokenOf returns the path and the content of the token's file that a sidecar's JSON log names.
func tokenOf(t *testing.T, p *rig.Process) (path, token string) {
	t.Helper()
	var line struct{ File string }
	rig.Must(0, json.Unmarshal([]byte(p.AwaitLog("the dashboard needs the token")), &line))(t)
	return line.File, strings.TrimSpace(string(rig.Must(os.ReadFile(line.File))(t)))
}

// requireToken requires that the dashboard answers with this token, and not without it.
func requireToken(s site, token string) {
	s.t.Helper()
	for authorization, want := range map[string]int{"": 401, "Bearer wrong": 401, "Bearer " + token: 200} {
		status, _, _ := s.request(http.MethodPost, "/ui/ask/cancel?subject=a", `{"id":"a"}`, asJSON, "Authorization:"+authorization)
		rig.Equal(s.t, "the status with "+authorization, status, want)
	}
}

func TestTheDashboardNeedsALastingTokenIfNATSHasALogin(t *testing.T) {
	t.Parallel()
	store := t.TempDir()
	var tokens []string
	for range 2 {
		p := rig.Spawn(t, rig.Command(t, nil, "serve", "--embedded", "--token", "secret", "--store", store, "--sync", "2m",
			"--partitions", "1", "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0", "--json"))
		p.AwaitLog("dispatching")
		path, token := tokenOf(t, p)
		tokens = append(tokens, token)
		rig.Equal(t, "the file", path, filepath.Join(store, "delayer.token"))
		rig.Equal(t, "its mode", rig.Must(os.Stat(path))(t).Mode(), 0o600)

		url := loggedURL(t, p, "dashboard")
		requireToken(site{t: t, url: url}, token)
		rig.Contains(t, call(t, http.MethodPost, url+"/reconfigure/0?dry_run"), "200 ")
		rig.Contains(t, fetch(t, url+"/metrics"), "200 ")
		p.Signal(syscall.SIGTERM)
		p.Exit()
		rig.Equal(t, "whether the log has the token", strings.Contains(p.String(), token), false)
	}
	rig.Equal(t, "the token after a restart", tokens[1], tokens[0])
}

func TestTheDashboardsTokenIsKeptWhereTheServiceMayWrite(t *testing.T) {
	t.Parallel()
	r := rig.New(t, func(o *server.Options) { o.Authorization = "secret" }, nats.Token("secret"))
	// The token is made without waiting for the server.
	r.Server.Stop()
	defer r.StartServer()
	state := t.TempDir()
	for variable, want := range map[string]string{
		"STATE_DIRECTORY=" + state: state + "/delayer.token",
		"XDG_STATE_HOME=" + state:  state + "/delayer/delayer.token",
		"HOME=" + state:            state + "/.local/state/delayer/delayer.token",
		"HOME=/":                   "delayer-data/delayer.token",
	} {
		cmd := rig.Command(t, []string{variable}, "serve", "-s", r.URL, "--token", "secret", "--http", "127.0.0.1:0", "--json")
		p := rig.Spawn(t, cmd)
		if !filepath.IsAbs(want) {
			want = filepath.Join(cmd.Dir, want)
		}
		path, _ := tokenOf(t, p)
		rig.Equal(t, "the file with "+variable, path, want)
		p.Signal(syscall.SIGKILL)
	}
}

// This server lets anonymous clients in, so it does not say that it requires a login.
func TestAProgramsDashboardIsClosedIfNATSHasALoginAndThereIsNoToken(t *testing.T) {
	t.Parallel()
	r := rig.New(t, func(o *server.Options) {
		o.Users = []*server.User{{Username: "admin", Password: "p"}, {Username: "guest", Password: "p"}}
		o.NoAuthUser = "guest"
	})
	start := func(config sidecar.Config) site {
		config.HTTP = rig.Must((&net.ListenConfig{}).Listen(r.Ctx(), "tcp", "127.0.0.1:0"))(t)
		return site{r.Sidecar(config, asAdmin), t, "http://" + config.HTTP.Addr().String()}
	}
	unwritable := filepath.Join(tempFile(t, "file", nil), "token")
	for _, file := range []string{"", unwritable} {
		closed := start(sidecar.Config{Partitions: 1, DashboardTokenFile: file})
		rig.Contains(t, closed.AwaitLog("the dashboard is off"), "--http-token")
		rig.Contains(t, call(t, http.MethodPost, closed.url+"/ui/ask/cancel?subject=a", asJSON), "403 NATS has a login")
		closed.Stop()
	}

	file := filepath.Join(t.TempDir(), "token")
	given := start(sidecar.Config{HTTPToken: "s3", DashboardTokenFile: file})
	requireToken(given, "s3")
	_, err := os.Stat(file)
	rig.Equal(t, "whether a token was made needlessly", err == nil, false)
}
