package e2e

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

const asJSON = "Content-Type:application/json"

// askPage sends one of the dashboard's requests, requires that it is not refused, and returns the
// reply.
func askPage[Reply any](s site, verb, body string) (reply Reply) {
	s.t.Helper()
	status, _, text := s.request(http.MethodPost, "/ui/ask/"+verb, body, asJSON)
	if status != http.StatusOK || strings.Contains(text, refusedField) {
		s.t.Fatalf("%s %s: %d %s", verb, body, status, text)
	}
	rig.Must(0, json.Unmarshal([]byte(text), &reply))(s.t)
	return reply
}

func TestAnotherSiteOrHostCanNeitherSeeNorChangeAnything(t *testing.T) {
	r := bare(t)
	open := serveSite(r, sidecar.Config{})
	locked := serveSite(r, sidecar.Config{HTTPToken: "s3"})
	r.Publish("a", "", inHour, "Delayer-Id:kept")
	const cancel = "/ui/ask/cancel?subject=a"
	const token = "Authorization:Bearer s3"
	for _, c := range []struct {
		site         site
		method, path string
		headers      []string
		want         int
	}{
		{open, "POST", cancel, []string{asJSON, "Sec-Fetch-Site:cross-site"}, 403},
		{open, "POST", cancel, []string{asJSON, "Sec-Fetch-Site:same-site"}, 403},
		{open, "POST", cancel, []string{asJSON, "Origin:http://other.example"}, 403},
		{open, "POST", cancel, []string{asJSON, "Host:rebound.example"}, 403},
		{open, "POST", cancel, []string{"Content-Type:text/plain"}, 415},
		{open, "GET", cancel, []string{asJSON}, 404},
		{open, "GET", "/", []string{"Host:rebound.example"}, 403},
		{open, "GET", "/metrics", []string{"Host:scraped.example"}, 200},
		{open, "GET", "/", nil, 200},
		{locked, "GET", "/", nil, 401},
		{locked, "GET", "/ui/js/app.js", nil, 401},
		{locked, "POST", cancel, []string{asJSON}, 401},
		{locked, "POST", cancel, []string{asJSON, token, "Sec-Fetch-Site:cross-site"}, 403},
		{locked, "GET", "/", []string{token, "Host:delayer.example"}, 200},
		{locked, "GET", "/metrics", nil, 200},
		{locked, "GET", "/healthz", nil, 200},
	} {
		status, _, _ := c.site.request(c.method, c.path, `{"id":"kept"}`, c.headers...)
		rig.Equal(t, fmt.Sprint(c.method, " ", c.path, " ", c.headers), status, c.want)
	}
	rig.Equal(t, "state", r.Get("a", "kept").State, client.StatePending)

	_, headers, _ := open.request("GET", "/", "")
	rig.Contains(t, headers.Get("Content-Security-Policy"),
		"default-src 'none'", "frame-ancestors 'none'", "require-trusted-types-for")
	for _, verb := range []string{"schedule?subject=a", "processors-apply"} {
		_, _, text := open.request("POST", "/ui/ask/"+verb, "{}", asJSON)
		rig.Contains(t, text, refusedField, "the dashboard has no request")
	}
	_, _, text := locked.request("POST", cancel, `{"id":"kept"}`, asJSON, token, "Sec-Fetch-Site:same-origin")
	rig.Equal(t, "the page's own cancel", text, `{"result":"cancelled"}`)
}

// offLoopback is a listener on loopback that claims to listen on every address.
type offLoopback struct{ net.Listener }

func (offLoopback) Addr() net.Addr { return &net.TCPAddr{IP: net.IPv4zero, Port: 7420} }

func TestOffLoopbackWithNoTokenOnlyHealthAndMetricsAreServed(t *testing.T) {
	r := bare(t)
	listener := rig.Must((&net.ListenConfig{}).Listen(r.Ctx(), "tcp", "127.0.0.1:0"))(t)
	s := site{r.Sidecar(sidecar.Config{HTTP: offLoopback{listener}}), t, "http://" + listener.Addr().String()}
	for path, want := range map[string]int{
		"/healthz":         200,
		"/readyz":          200,
		"/metrics":         200,
		"/":                403,
		"/ui/ask/overview": 403,
		"/reconfigure/0":   403,
	} {
		status, _, _ := s.request("GET", path, "")
		rig.Equal(t, path, status, want)
	}
}

func TestARequestThatIsTooLargeOrTooSlowIsRefused(t *testing.T) {
	r := bare(t)
	s := serveSite(r, sidecar.Config{})
	send := func(rest string) *bufio.Reader {
		conn := rig.Must((&net.Dialer{}).DialContext(r.Ctx(), "tcp", strings.TrimPrefix(s.url, "http://")))(t)
		t.Cleanup(func() { _ = conn.Close() })
		rig.Must(0, conn.SetDeadline(time.Now().Add(rig.Timeout)))(t)
		const start = "POST /ui/ask/search HTTP/1.1\r\nHost: localhost\r\n"
		rig.Must(fmt.Fprintf(conn, start+"%s\r\nContent-Length: 1000000\r\n%s", asJSON, rest))(t)
		return bufio.NewReader(conn)
	}
	rig.Contains(t, rig.Must(send("\r\n"+strings.Repeat(" ", 128<<10+1)).ReadString('\n'))(t), " 413 ")
	rig.Contains(t, rig.Must(send("Large: "+strings.Repeat("x", 32<<10)).ReadString('\n'))(t), " 431 ")
	for verb, body := range map[string]string{
		"forecast": `{"step":1,"steps":1000000}`,
		"activity": `{"step":9223372036854775807,"steps":2}`,
		"search":   `{"limit":1001}`,
	} {
		_, _, text := s.request("POST", "/ui/ask/"+verb, body, asJSON)
		rig.Contains(t, text, `"status":400`, "use 1 to")
	}

	// Send requests whose bodies never arrive. Each must time out, and none may hold up the health checks.
	var stalled []*bufio.Reader
	for range 40 {
		stalled = append(stalled, send("\r\n"))
	}
	rig.Equal(t, "health", fetch(t, s.url+"/healthz"), "200 ok")
	for _, conn := range stalled {
		rig.Must(io.ReadAll(conn))(t)
	}
}

func TestDeadLettersAreListedNewestFirstAcrossGaps(t *testing.T) {
	r := bare(t)
	s := serveSite(r, sidecar.Config{Partitions: 1})
	const count = 300
	r.PublishAll(count, func(i int) *nats.Msg { return rig.Msg(fmt.Sprint("delay.a.", (i+1)%7), "", "Delayer-In:soon") })
	r.Eventually("the messages are dead-lettered", func() bool { return r.State("DELAYER_DEAD").Msgs == count })
	var want []uint64
	for seq := uint64(count); seq > 0; seq-- {
		discard := seq > 280 || (seq > 100 && seq < 170)
		if discard {
			askPage[struct{}](s, "discard", fmt.Sprintf(`{"seq":%d}`, seq))
		} else if seq%7 == 1 {
			want = append(want, seq)
		}
	}
	var got []uint64
	for before, more := uint64(0), true; more; before = got[len(got)-1] {
		page := askPage[struct {
			Letters []struct{ Seq uint64 }
			More    bool
		}](s, "letters", fmt.Sprintf(`{"subject":"a.1","before":%d}`, before))
		for _, letter := range page.Letters {
			got = append(got, letter.Seq)
		}
		more = page.More
	}
	if !slices.Equal(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
	for typo, hint := range map[string]string{"a*": "whole token", "delay.a.1": "leave out the prefix"} {
		_, _, text := s.request(http.MethodPost, "/ui/ask/letters", fmt.Sprintf(`{"subject":%q}`, typo), asJSON)
		rig.Contains(t, text, hint)
	}
}

func TestThePageGetsBodiesAndChartsFromEveryInstance(t *testing.T) {
	r := bare(t)
	s := serveSite(r, sidecar.Config{Partitions: 4})
	r.Sidecar(sidecar.Config{})
	r.AwaitPartitionCounts(2, 2)
	r.Stream(orders)
	for i := range 16 {
		r.Publish(fmt.Sprint("orders.", i), "", now)
		r.Publish(fmt.Sprint("orders.", i), "x"+strings.Repeat("é", 400_000),
			fmt.Sprintf("Delayer-In:%dd", 1+i%2*40), "Delayer-Id:large")
	}
	for i := range 16 {
		shown := askPage[struct {
			Content struct {
				api.Content
				Size    int
				Clipped bool
			}
		}](s, fmt.Sprint("message?subject=orders.", i), `{"id":"large","with_content":true}`).Content
		rig.Equal(t, "the excerpt", fmt.Sprint(shown.Size, shown.Clipped, len(shown.Body)), "800001 true 32767")
	}
	due := askPage[struct{ Counts []int }](s, "forecast", `{"step":86400,"steps":30}`).Counts
	rig.Equal(t, "due tomorrow, and later in the 30 days", fmt.Sprint(due[0]+due[1] >= 8, slices.Max(due[2:])), "true 0")
	r.Eventually("the deliveries of both instances are in the chart", func() bool {
		whole := askPage[struct {
			Whole struct{ Delivered, Timed int }
		}](s, "activity", `{"step":1,"steps":120}`).Whole
		return whole.Delivered == 16 && whole.Timed == 16
	})
	_, err := api.Call[struct{}](context.Background(), r.Conn, "delayer.api.message.orders.0", struct{}{})
	rig.Equal(t, "a body over NATS", err, nats.ErrNoResponders)
}

func TestALateMessageSaysThatARateLimitHoldsIt(t *testing.T) {
	r, _ := running(t)
	r.Stream(orders)
	rig.Must(r.Client.ApplyProcessors(r.Ctx(), "", "processors: [{name: slow, rate_limit: {rate: 1/h}}]"))(t)
	r.Publish("orders.a", "", now)
	r.Publish("orders.a", "", now, "Delayer-Id:second")
	rig.Contains(t, r.AwaitRefused("orders.a", "second"), "rate limit")
	rig.Equal(t, "overdue since", r.Status().OverdueSince, r.Get("orders.a", "second").Due)
}
