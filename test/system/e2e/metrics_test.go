package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

// site is a sidecar and the URL of its HTTP server.
type site struct {
	*rig.Sidecar
	t   *testing.T
	url string
}

// serveSite starts a sidecar that serves HTTP on a free loopback port.
func serveSite(r *rig.Rig, config sidecar.Config) site {
	r.T.Helper()
	config.HTTP = rig.Must((&net.ListenConfig{}).Listen(r.Ctx(), "tcp", "127.0.0.1:0"))(r.T)
	return site{r.Sidecar(config), r.T, "http://" + config.HTTP.Addr().String()}
}

// request sends an HTTP request to the sidecar. Each header is written as "Name:value".
func (s site) request(method, path, body string, headers ...string) (status int, _ http.Header, text string) {
	s.t.Helper()
	request := rig.Must(http.NewRequestWithContext(s.t.Context(), method, s.url+path, strings.NewReader(body)))(s.t)
	request.Header = http.Header(rig.Msg("", "", headers...).Header)
	request.Close = true
	if host := request.Header.Get("Host"); host != "" {
		request.Host = host
	}
	response := rig.Must(http.DefaultClient.Do(request))(s.t)
	defer func() { _ = response.Body.Close() }()
	return response.StatusCode, response.Header, string(rig.Must(io.ReadAll(response.Body))(s.t))
}

// scrape fetches /metrics. It returns the value of each sample, keyed by its name and labels, and
// the whole text.
func (s site) scrape() (samples map[string]float64, text string) {
	s.t.Helper()
	status, _, text := s.request(http.MethodGet, "/metrics", "")
	rig.Equal(s.t, "status of /metrics", status, http.StatusOK)
	samples = map[string]float64{}
	for line := range strings.Lines(text) {
		if at := strings.LastIndexByte(line, ' '); line[0] != '#' {
			samples[line[:at]] = rig.Must(strconv.ParseFloat(strings.TrimSpace(line[at:]), 64))(s.t)
		}
	}
	return samples, text
}

// awaitMetrics waits until the samples, summed over the sites, have the wanted values. It returns
// all of the sums.
func awaitMetrics(r *rig.Rig, want map[string]float64, sites ...site) (sums map[string]float64) {
	r.T.Helper()
	var miss error
	defer func() {
		if miss != nil {
			r.T.Log(miss)
		}
	}()
	r.Eventually("the metrics are as wanted", func() bool {
		sums = map[string]float64{}
		miss = nil
		for _, s := range sites {
			samples, _ := s.scrape()
			for name, value := range samples {
				sums[name] += value
			}
		}
		for name, value := range want {
			if got, present := sums[name]; !present || got != value {
				miss = errors.Join(miss, fmt.Errorf("%s is %v (present: %t), not %v", name, got, present, value))
			}
		}
		return miss == nil
	})
	return sums
}

func TestMetricsAddUpOverInstancesAndCountNothingTwice(t *testing.T) {
	r := bare(t)
	r.Stream(orders)
	first := serveSite(r, sidecar.Config{})
	rig.Must(r.Client.ApplyProcessors(r.Ctx(), "", "processors: [{name: no-tests, filter: 'id != \"test\"'}]"))(t)
	rig.Must(0, r.Client.Pause(r.Ctx(), "orders.held"))(t)
	for i := range 20 {
		r.Publish(fmt.Sprintf("orders.%d", i), "", now)
		r.Publish(fmt.Sprintf("orders.%d", i), "", inHour, "Delayer-Id:later")
	}
	r.Publish("orders.a", "", now, "Delayer-Id:test")
	r.Publish("orders.held", "", now)
	r.Publish("orders.a", "", "Delayer-In:soon")
	r.Publish("nobody.listens", "", now)
	rig.Equal(t, "cancel", r.Cancel("orders.3", "later"), client.Cancelled)
	want := map[string]float64{
		"delayer_pending":              21,
		"delayer_overdue":              2,
		"delayer_overdue_paused":       1,
		"delayer_overdue_rate_limited": 0,
		"delayer_refusing_targets":     1,
		"delayer_scheduled_total":      44,
		"delayer_partitions_owned":     16,
		"delayer_problems":             0,

		`delayer_endings_total{ending="delivered"}`:  20,
		`delayer_endings_total{ending="cancelled"}`:  1,
		`delayer_endings_total{ending="filtered"}`:   1,
		`delayer_endings_total{ending="dead"}`:       1,
		"delayer_lateness_seconds_count":             20,
		`delayer_lateness_seconds_bucket{le="3600"}`: 20,
	}
	sums := awaitMetrics(r, want, first)
	for name, value := range map[string]float64{
		"delayer_dead_letters":       1,
		"delayer_paused_patterns":    1,
		"delayer_processors_version": 1,
		"delayer_ready":              1,
		"delayer_claims_total":       16,
		`delayer_processor_results_total{processor="no-tests",result="filtered"}`: 1,
	} {
		awaitMetrics(r, map[string]float64{name: value}, first)
	}
	for _, name := range []string{
		`delayer_retries_total{cause="refused"}`,
		"delayer_oldest_overdue_seconds",
		"delayer_lateness_seconds_sum",
		"delayer_index_usage_ratio",
	} {
		if sums[name] <= 0 || sums[name] > 3600 {
			t.Errorf("%s is %v", name, sums[name])
		}
	}

	// The second instance replays the log of half the partitions, and must not count those messages
	// again.
	second := serveSite(r, sidecar.Config{})
	r.AwaitPartitionCounts(8, 8)
	awaitMetrics(r, want, first, second)
	awaitMetrics(r, map[string]float64{"delayer_partitions_owned": 8, "delayer_scheduled_total": 0, "delayer_instances": 2}, second)

	// A standby has the same messages in memory as the owner, and must not count them.
	listener := rig.Must((&net.ListenConfig{}).Listen(r.Ctx(), "tcp", "127.0.0.1:0"))(t)
	standbySidecar := r.Launch(r.Connect(r.URL), sidecar.Config{HTTP: listener, InstanceIndexes: []int{0}})
	standby := site{standbySidecar, t, "http://" + listener.Addr().String()}
	r.Eventually("the standby follows the log", func() bool { return r.State(rig.Log).Consumers == 3 })
	r.Publish("orders.3", "", inHour)
	want["delayer_pending"]++
	want["delayer_scheduled_total"]++
	awaitMetrics(r, want, first, second, standby)
	awaitMetrics(r, map[string]float64{"delayer_pending": 0, "delayer_scheduled_total": 0, "delayer_ready": 0}, standby)
}

func TestMetricsAnswerWithNoServerAndClaimNothingThatTheyDoNotKnow(t *testing.T) {
	r := bare(t)
	s := serveSite(r, sidecar.Config{})
	awaitMetrics(r, map[string]float64{"delayer_connected": 1, "delayer_dead_letters": 0}, s)
	r.Server.Stop()
	sums := awaitMetrics(r, map[string]float64{"delayer_connected": 0, "delayer_ready": 0}, s)
	if _, reported := sums["delayer_dead_letters"]; reported {
		t.Error("the sidecar reports a count of dead letters while the server is down")
	}
}

func promtool(t *testing.T, input string, args ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), rig.Tool(t, "promtool"), args...)
	cmd.Stdin = strings.NewReader(input)
	if result := rig.Run(t, cmd); result.Exit != 0 {
		t.Fatalf("promtool %q: %s%s", args, result.Out, result.Err)
	}
}

var (
	// Once the matches of notMetrics are removed from a query, only its metrics, functions and
	// operators are left.
	notMetrics  = regexp.MustCompile(`\{[^}]*\}|\[[^]]*\]|\b(by|on) \([^)]*\)|\b(and|or|unless|offset|up|ALERTS)\b`)
	metricNames = regexp.MustCompile(`\b[a-zA-Z_]\w*( *\()?`)
)

func TestAlertsAndGrafanaQueryOnlyRealMetrics(t *testing.T) {
	r := bare(t)
	withEvents(t, r)
	s := serveSite(r, sidecar.Config{Sources: []sidecar.Source{{Stream: events.Name, Filter: "later.>", Target: "due.>"}}})
	rig.Must(r.Client.ApplyProcessors(r.Ctx(), "", "processors: [{name: all, filter: 'true'}]"))(t)
	_, text := s.scrape()
	promtool(t, text, "check", "metrics")
	promtool(t, "", "check", "rules", "--lint-fatal", "../../../deploy/prometheus/alerts.yml")
	promtool(t, "", "test", "rules", "../../../deploy/prometheus/alerts_test.yml")

	read := func(path string) string { return string(rig.Must(os.ReadFile("../../../" + path))(t)) }
	var grafana struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	rig.Must(0, json.Unmarshal([]byte(read("deploy/grafana/delayer.json")), &grafana))(t)
	var queries []string
	asRules := "groups:\n- name: grafana\n  rules:\n"
	for _, panel := range grafana.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, target.Expr)
			expr := strings.ReplaceAll(target.Expr, "$__rate_interval", "1m")
			asRules += fmt.Sprintf("  - {record: 'query:%d', expr: %q}\n", len(queries), expr)
		}
	}
	rules := filepath.Join(t.TempDir(), "grafana.yml")
	rig.Must(0, os.WriteFile(rules, []byte(asRules), 0o600))(t)
	promtool(t, "", "check", "rules", rules)

	alertRule := regexp.MustCompile(`(?s)alert: (\w+)\n *expr: (.*?)\n *(?:for|labels):`)
	for _, alert := range alertRule.FindAllStringSubmatch(read("deploy/prometheus/alerts.yml"), -1) {
		queries = append(queries, alert[2])
		rig.Contains(t, read("deploy/prometheus/alerts_test.yml"), `"`+alert[1]+`"`)
		rig.Contains(t, read("docs/operations/operating.md"), "`"+alert[1]+"`")
	}
	for _, query := range queries {
		named := 0
		for _, name := range metricNames.FindAllString(notMetrics.ReplaceAllString(query, ""), -1) {
			if strings.HasSuffix(name, "(") {
				continue
			}
			named++
			if !strings.Contains(text, "\n"+name+" ") && !strings.Contains(text, "\n"+name+"{") {
				t.Errorf("%s is not one of the sidecar's metrics, in the query %s", name, query)
			}
		}
		rig.Equal(t, query+" names a metric", named > 0, true)
	}
	for _, metric := range regexp.MustCompile(`# TYPE (delayer_\w+)`).FindAllStringSubmatch(text, -1) {
		rig.Contains(t, read("docs/operations/monitoring.md"), "`"+metric[1]+"`")
	}
}
