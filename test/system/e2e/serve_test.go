package e2e

import (
	"encoding/json"
	"net/http"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/nats-delayer/delayer/test/internal/rig"
)

// loggedURL reads the url of the JSON log line with this message.
func loggedURL(t *testing.T, p *rig.Process, msg string) string {
	t.Helper()
	var line struct{ URL string }
	rig.Must(0, json.Unmarshal([]byte(p.AwaitLog(`"msg":"`+msg+`"`)), &line))(t)
	return line.URL
}

// urlIn reads the url of the text log line with this message.
func urlIn(p *rig.Process, msg string) string {
	_, url, _ := strings.Cut(p.AwaitLog(msg), "url=")
	return url
}

func fetch(t *testing.T, url string) string {
	t.Helper()
	return call(t, http.MethodGet, url)
}

// call sends an HTTP request, and returns the status and the body.
func call(t *testing.T, method, url string, headers ...string) string {
	t.Helper()
	status, _, text := site{t: t}.request(method, url, "", headers...)
	return strconv.Itoa(status) + " " + strings.TrimSpace(text)
}

func TestServeWaitsForTheServerAndIsReadyOnlyWhileItDispatches(t *testing.T) {
	r := bare(t)
	r.Server.Stop()
	p := r.Serve("--log-format", "JSON")
	ready := loggedURL(t, p, "health checks")
	p.AwaitLog("waiting for nats-server")
	for range 2 {
		r.Eventually("the sidecar is not ready", func() bool { return fetch(t, ready) == "503 not connected to nats-server" })
		rig.Equal(t, "health", fetch(t, strings.Replace(ready, "readyz", "healthz", 1)), "200 ok")
		r.StartServer()
		r.Eventually("the sidecar is ready", func() bool { return fetch(t, ready) == "200 ready" })
		inbox := r.Listen("a")
		r.Publish("a", "flows", now)
		inbox.Expect("flows")
		r.AwaitEmpty()
		r.Server.Stop()
	}
	p.Signal(syscall.SIGTERM)
	rig.Equal(t, "exit status", p.Exit(), 0)
}

func TestTheFirstSignalDrainsAndTheSecondExits(t *testing.T) {
	r := bare(t)
	p := r.Serve()
	p.AwaitLog("msg=dispatching")
	// No stream answers, so the drain has something to wait for.
	listener := r.Listen("a")
	r.Publish("a", "", now, "Delayer-Delivery:stream")
	listener.Next()
	p.Signal(os.Interrupt)
	p.AwaitLog("draining")
	p.Signal(os.Interrupt)
	rig.Equal(t, "exit status", p.Exit(), 130)
}

func TestTheEmbeddedServerKeepsItsMessages(t *testing.T) {
	t.Parallel()
	store := t.TempDir()
	for _, step := range [][]string{{"pub", "a", "--in", "1h", "--id", "kept"}, {"get", "a", "kept"}} {
		p := rig.Spawn(t, rig.Command(t, []string{"DELAYER_STORE=" + store},
			"serve", "--embedded", "--listen", "127.0.0.1:0", "--http", "off", "--json"))
		url := loggedURL(t, p, "embedded nats-server")
		p.AwaitLog("dispatching")
		result := rig.Run(t, rig.Command(t, nil, append(step, "-s", url)...))
		rig.Equal(t, "exit status of "+step[0]+result.Err, result.Exit, 0)

		taken := rig.Run(t, rig.Command(t, nil, "serve", "--embedded", "--listen", url, "--http", "off"))
		rig.Contains(t, taken.Err, "check --listen")
		shared := rig.Run(t, rig.Command(t, nil, "serve", "--embedded", "--listen", url, "--store", store, "--http", "off"))
		rig.Contains(t, shared.Err, "is using the store")
		p.Signal(syscall.SIGTERM)
		rig.Equal(t, "exit status", p.Exit(), 0)
	}
}

func TestATokenIsRequiredForAllButTheHealthChecks(t *testing.T) {
	r := bare(t)
	r.Stream(jobs)
	sidecar := rig.Spawn(t, rig.Command(t, []string{"DELAYER_HTTP_TOKEN=s3", "NATS_URL=" + r.URL}, "serve", "--http", "127.0.0.1:0"))
	member := rig.Spawn(t, rig.Command(t, []string{"NATS_URL=" + r.URL},
		"consume", "JOBS", "--group", "g", "--http", "127.0.0.1:0", "--http-token", "s3"))
	sidecar.AwaitLog("msg=dispatching")
	member.AwaitLog("msg=consuming")
	rig.Equal(t, "readiness", fetch(t, urlIn(sidecar, "health checks")), "200 ready")
	for _, p := range []*rig.Process{sidecar, member} {
		rig.Contains(t, reconfigure(t, p, "0"), "401 ", "Authorization: Bearer")
		rig.Contains(t, reconfigure(t, p, "0", "Authorization:Bearer s3"), "200 ")
	}
}
