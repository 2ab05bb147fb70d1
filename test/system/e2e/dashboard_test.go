package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

// A browser takes all of the machine's CPU, so these tests do not run in parallel.

const markup = `<script>document.title="ran"</script><img/src=x>`

func TestTheDashboardFindsMovesAndCancelsAMessageAndShowsMarkupAsText(t *testing.T) {
	r := rig.New(t, nil)
	s := serveSite(r, sidecar.Config{})
	r.Sidecar(sidecar.Config{})
	r.AwaitPartitionCounts(8, 8)
	r.PublishAll(60, func(i int) *nats.Msg {
		return rig.Msg(fmt.Sprint("delay.mail.", i), "", inHour, fmt.Sprint("Delayer-Id:mail-", i), "Delayer-Tags:newsletter")
	})
	r.Publish("orders.<b>", markup+"\u202e", "Delayer-In:2h", "Delayer-Id:"+markup, "Delayer-Tags:<i>", "Note:"+markup)
	r.Publish("orders.urgent", `{"order":12345678901234567890}`, "Delayer-In:3h", "Delayer-Id:urgent")

	b := browse(r, s.url)
	b.see(".tiles", "Pending 62")
	b.see(".legend", "Messages 62")
	b.keys("/")
	b.awaitCount("tbody tr", 50)
	b.keys("<script>\r")
	b.awaitCount("tbody tr", 1)
	b.see("tbody", markup, "orders.<b>", "<i>")
	b.do(chromedp.Click(chromedp.CSS("tbody td:nth-child(3)")))
	b.see(".drawer h2", markup)
	b.see(".drawer .headers", "Note "+markup)
	b.see(".drawer pre", markup+`\u202e`)
	rig.Equal(t, "elements made of users' text",
		b.count("main script, main img, main i, dialog script, dialog img, dialog b, dialog i"), 0)
	b.picture("markup")

	b.press("Move…")
	b.fill("due", "15\r")
	b.see(".question .failure", `"15"`, "unit")
	b.fill("due", "2099-03-04 09:00\r")
	b.see(".toast", markup+" is moved to 2099-03-04 09:00:00")
	rig.Equal(t, "due, as typed in Tokyo", r.Get("orders.<b>", markup).Due, time.Date(2099, 3, 4, 0, 0, 0, 0, time.UTC))

	b.press("Cancel message")
	b.press("Cancel the message")
	b.see(".drawer header", "cancelled")
	rig.Equal(t, "state", r.Get("orders.<b>", markup).State, client.StateCancelled)
	b.keys(kb.Escape)
	b.see("main", "No pending message matches")
	b.fill("id", markup)
	b.fill("subject", "orders.<b>\r")
	b.see("tbody", markup, "cancelled")

	inbox := r.Listen("orders.urgent")
	b.press("Clear")
	b.press("Next page")
	b.awaitCount("tbody tr", 11)
	b.press("urgent")
	b.see(".drawer pre", `"order": 12345678901234567890`)
	b.press("Send now")
	b.press("Send it now")
	inbox.Expect(`{"order":12345678901234567890}`)
	b.see(".drawer header", "delivered")
	b.press("Close")

	b.fill("tag", "newsletter\r")
	b.press("Move all…")
	b.see(".question h2", "Move 60 messages?")
	b.fill("due", "30d\r")
	b.see(".toast", "Moved 60 messages.")
	rig.Equal(t, "moved", time.Until(r.Get("mail.7", "mail-7").Due).Round(time.Hour), 30*24*time.Hour)
	b.press("Cancel all…")
	b.see(".question h2", "Cancel 60 messages?")
	r.Publish("mail.late", "", inHour, "Delayer-Tags:newsletter")
	b.press("Cancel 60")
	b.see(".toast", "Cancelled 60 messages.")
	rig.Equal(t, "pending (the message published after the count)", r.Status().Pending, 1)
	rig.Equal(t, "title", evaluate[string](b, "document.title"), "Messages · DELAYER")
}

func TestTheDashboardShowsWhatIsLateAndCanFixIt(t *testing.T) {
	r := rig.New(t, nil)
	s := serveSite(r, sidecar.Config{})
	b := browse(r, s.url)
	b.see(".attention", "leaving on time")

	b.press("Pauses")
	b.fill("pattern", "mail.>\r")
	b.see("tbody", "mail.>")
	mail := r.Listen("mail.a")
	r.Publish("mail.a", "held", now, "Delayer-Id:held")
	r.Publish("nobody", "", now, "Delayer-Id:unheard")
	b.press("Overview")
	b.see(".attention", "nobody takes no messages", "no stream or subscriber listens", "mail.> is paused")
	b.see("tbody", "held", "mail.> is paused")
	b.picture("late")
	b.press("Resume")
	mail.Expect("held")
	b.see(".tiles", "median")

	r.Publish("mail.a", markup, "Delayer-In:soon", "Delayer-Id:"+markup)
	r.AwaitState("mail.a", markup, client.StateDead)
	b.press("Dead letters")
	b.see("tbody", markup, "bad_duration")
	b.press("mail.a")
	b.see(".drawer pre", markup)
	b.press("Retry")
	b.see(".toast", "stays", `"soon"`)
	b.picture("dead")
	b.press("Repair and retry…")
	b.fill("due", "now\r")
	mail.Expect(markup)
	b.see("main", "No dead letters")

	r.Publish("reports", "", "Delayer-Cron:0 9 1 1 *", "Delayer-Id:yearly")
	first := r.Get("reports", "yearly").Due
	b.press("Series")
	b.awaitCount("tbody tr", 1)
	b.press("yearly")
	b.press("Skip next run")
	b.press("Skip the run")
	b.see(".toast", "is cancelled")
	rig.Equal(t, "the next run", r.Get("reports", "yearly").Due, first.AddDate(1, 0, 0))
	b.press("Close")

	// The browser is in Tokyo, where this series' later runs are at 10:12 and 11:12.
	importText(r, releasedAWSNoon)
	r.Publish("reports", "", "Delayer-Cron:"+quartzWeekdays, "Delayer-Id:quartz")
	b.see("tbody", namedBack, "aws")
	b.picture("series")
	b.press("aws")
	b.see(".drawer", "Warning: the first field is read as the second", "10:12", "11:12")
	b.picture("series-warning")
	b.press("Close")

	for _, name := range []string{"first", "second"} {
		rig.Must(r.Client.ApplyProcessors(r.Ctx(), "", "processors: [{name: "+name+", filter: 'true'}]"))(t)
	}
	b.press("Processors")
	b.press("v1")
	b.press("Roll back to this…")
	b.press("Roll back")
	b.see(".toast", "runs version 3")
	rig.Equal(t, "the processor", r.Status().Processors[0].Name, "first")

	r.Server.Stop()
	b.see("main > .failure", "not connected to nats-server")
	r.StartServer()
	b.awaitCount("main > .failure", 0)
}

func TestTheDemosDashboardWorksByKeyboardInTheDarkAndOnANarrowScreen(t *testing.T) {
	demo := rig.Spawn(t, rig.Command(t, nil, "demo", "--serve", "--http", "127.0.0.1:0", "--json"))
	demo.AwaitLog("}")
	var addresses struct{ Dashboard string }
	rig.Must(0, json.Unmarshal([]byte(demo.String()), &addresses))(t)

	t.Run("page", func(t *testing.T) {
		b := browse(&rig.Rig{T: t}, addresses.Dashboard)
		b.see(".tiles", "median")
		b.awaitCount(".plot", 3)
		b.do(chromedp.Focus(chromedp.CSS(".plot")))
		b.keys(kb.End + kb.ArrowLeft + "\r")
		b.awaitCount("tbody tr", 50)
		rig.Contains(t, evaluate[string](b, "location.hash"), "due_from", "due_before")
		b.do(chromedp.Focus(chromedp.CSS("tbody a")))
		b.keys(kb.ArrowDown)
		second := evaluate[string](b, `document.querySelector("tbody tr:nth-child(2) a").innerText`)
		b.keys("\r")
		b.see(".drawer h2", second)
		b.keys(kb.Escape)
		b.awaitCount("dialog", 0)
		rig.Equal(t, "the focus after the drawer", evaluate[string](b, "document.activeElement.innerText"), second)

		background := func() string { return evaluate[string](b, "getComputedStyle(document.body).backgroundColor") }
		b.press("Theme: auto")
		light := background()
		b.press("Theme: light")
		rig.Equal(t, "the dark theme differs", background() != light, true)

		b.do(chromedp.EmulateViewport(360, 740))
		for page, sign := range map[string]string{
			"Overview":     "First in line ",
			"Messages":     "order-",
			"Series":       "morning-sales",
			"Dead letters": "invoice-7001",
			"Pauses":       "mail.offer",
			"Instances":    "Index 1",
			"Processors":   "rate_limit",
		} {
			b.press(page)
			b.see(".page", sign)
			rig.Equal(t, page+" fits a narrow screen", evaluate[bool](b, "document.documentElement.scrollWidth <= innerWidth"), true)
			b.picture("narrow-" + strings.ToLower(page))
		}
	})
	demo.Signal(os.Interrupt)
	rig.Equal(t, "exit status", demo.Exit(), 0)
}

func TestTheDashboardChangesOnlyWhatTheUserConfirmed(t *testing.T) {
	r := rig.New(t, nil)
	b := browse(r, serveSite(r, sidecar.Config{}).url+"/#/series")

	// The series' run is delivered while the confirmation dialog is open.
	runs := r.Listen("reports")
	r.Publish("reports", "run", "Delayer-Cron:0 9 1 1 *", "Delayer-Id:yearly")
	first := r.Get("reports", "yearly").Due
	b.press("yearly")
	b.press("Send now")
	r.Publish("reports", "", "Delayer-Move:yearly", now)
	runs.Expect("run")
	b.see(".drawer", first.AddDate(1, 0, 0).Format("2006-01-02"))
	b.press("Send it now")
	b.see(".toast", "Too late")
	rig.Equal(t, "the next run", r.Get("reports", "yearly").Due, first.AddDate(1, 0, 0))

	// A message is moved into the selected range while the confirmation dialog is open.
	r.Publish("mail", "", inHour, "Delayer-Id:counted")
	r.Publish("mail", "", "Delayer-In:9h", "Delayer-Id:later")
	b.goTo("#/messages?subject=mail&due_before=2h")
	b.see("tbody", "counted")
	b.press("Cancel all…")
	b.see(".question h2", "Cancel 1 message?")
	r.Publish("mail", "", "Delayer-Move:later", inHour)
	b.press("Cancel 1")
	b.see(".question .failure", "grown to 2 messages")
	rig.Equal(t, "state", r.Get("mail", "later").State, client.StatePending)
}

func TestTheDashboardsConfirmationDialogsStayVisible(t *testing.T) {
	r := rig.New(t, nil)
	b := browse(r, serveSite(r, sidecar.Config{}).url+"/#/messages")
	r.Publish("a", "", inHour, "Delayer-Id:asked")
	b.press("asked")
	b.press("Move…")
	b.see(".question h2", "Move this message")

	// A browser closes a dialog like this at the second Escape, even if the page tries to prevent it.
	evaluate[bool](b, `document.querySelector(".question").close(), true`)
	b.awaitCount(".question[open]", 1)

	b.goTo("#/series")
	b.awaitCount("dialog", 0)
}

func TestTheDashboardSaysWhatItCannotCountAndSoonAsksAgain(t *testing.T) {
	r := rig.New(t, nil)
	b := browse(r, serveSite(r, sidecar.Config{}).url)
	b.see(".attention", "leaving on time")

	// Make it look as it does after a crash: the next overview takes 3 s, and half of the
	// partitions have no owner.
	evaluate[bool](b, `{
		const [fetched, clock] = [fetch, performance.now.bind(performance)];
		let skipped = 0;
		performance.now = () => clock() + skipped;
		window.fetch = async (url, request) => {
			const response = await fetched(url, request);
			if (!url.pathname.endsWith("overview")) return response;
			const status = await response.json();
			skipped += 3000;
			status.partitions.slice(8).forEach((p) => status.problems.push("no answer from " + p.partition) && delete p.owner);
			return Response.json(status);
		};
		import("./ui/js/live.js").then(({ live }) => (window.rest = () => live("overview", {}).next - performance.now()));
		true;
	}`)
	b.see(".attention", "no answer from 8", "3 more problems")
	b.see(".tiles", "or more: 8 partitions")
	r.Eventually("the module is loaded", func() bool { return evaluate[bool](b, "!!window.rest") })
	rig.Equal(t, "it asks again within 5 s", evaluate[bool](b, "rest() < 5000"), true)
}
