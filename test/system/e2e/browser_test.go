package e2e

import (
	"context"
	"flag"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/nats-delayer/delayer/test/internal/rig"
)

var screenshots = flag.String("screenshots", "", "directory for pictures of the dashboard as the tests see it")

// browser is a tab of headless Chromium. The test fails if the page writes to the console or sends
// a request to any other host.
type browser struct {
	r   *rig.Rig
	ctx context.Context
}

// browse opens the address in a new browser, which is closed when the test ends.
func browse(r *rig.Rig, address string) browser {
	t := r.T
	t.Helper()
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(rig.Tool(t, "chromium", "chromium-browser", "google-chrome")),
		chromedp.WindowSize(1360, 900),
		chromedp.DisableGPU,
		chromedp.StartTimeout(rig.Timeout),
		chromedp.Env("TZ=Asia/Tokyo"),
		chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
	)
	ctx, stopWaiting := context.WithTimeout(context.Background(), 3*rig.Timeout)
	ctx, quit := chromedp.NewExecAllocator(ctx, options...)
	ctx, closeTab := chromedp.NewContext(ctx)
	var watchers sync.WaitGroup
	t.Cleanup(func() {
		closeTab()
		quit()
		stopWaiting()
		watchers.Wait()
	})
	b := browser{r, ctx}
	console := chromedp.Console(ctx)
	requests := chromedp.Events(ctx, network.RequestWillBeSent)
	watchers.Go(func() {
		for message, err := range console {
			if err != nil {
				return
			}
			t.Errorf("the console says: %v", message)
		}
	})
	home := rig.Must(url.Parse(address))(t).Host
	watchers.Go(func() {
		for sent, err := range requests {
			if err != nil {
				return
			}
			if to, err := url.Parse(sent.Request.URL); err != nil || to.Host != home {
				t.Errorf("the page asks for %s", sent.Request.URL)
			}
		}
	})
	b.do(chromedp.Navigate(address))
	return b
}

func (b browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.r.T.Helper()
	rig.Must(0, chromedp.Do(b.ctx, steps...))(b.r.T)
}

// evaluate formats a JavaScript expression, evaluates it in the page and returns its value.
func evaluate[T any](b browser, format string, args ...any) T {
	b.r.T.Helper()
	return rig.Must(chromedp.Run(b.ctx, chromedp.Evaluate[T](fmt.Sprintf(format, args...))))(b.r.T)
}

// topmost is a JavaScript expression for the part of the page that a person can reach: the last
// open dialog, or else the body.
const topmost = `([...document.querySelectorAll("dialog")].at(-1) ?? document.body)`

// see waits until the elements that match the selector show each of the texts.
func (b browser) see(selector string, texts ...string) {
	b.r.T.Helper()
	shown := ""
	seen := false
	defer func() {
		if !seen {
			b.r.T.Logf("the selector shows %q, and the page shows:\n%s", shown, evaluate[string](b, "document.body.innerText"))
		}
	}()
	b.r.Eventually(fmt.Sprintf("%s shows %q", selector, texts), func() bool {
		const script = `[...document.querySelectorAll(%q)].map((e) => e.innerText).join(" ").replace(/\s+/g, " ")`
		shown = evaluate[string](b, script, selector)
		seen = true
		for _, text := range texts {
			seen = seen && strings.Contains(shown, text)
		}
		return seen
	})
}

// goTo changes the fragment of the page's address, as the browser's back and forward buttons do.
func (b browser) goTo(hash string) {
	b.r.T.Helper()
	evaluate[string](b, "location.hash = %q", hash)
}

func (b browser) count(selector string) int {
	b.r.T.Helper()
	return evaluate[int](b, "document.querySelectorAll(%q).length", selector)
}

func (b browser) awaitCount(selector string, want int) {
	b.r.T.Helper()
	b.r.Eventually(fmt.Sprintf("there are %d of %s", want, selector), func() bool { return b.count(selector) == want })
}

// press focuses the link or button whose text begins with label, and presses Enter. A click could
// miss a control that a live update has just moved.
func (b browser) press(label string) {
	b.r.T.Helper()
	b.r.Eventually("there is a control "+label, func() bool {
		return evaluate[bool](b, `{
			const control = [...%s.querySelectorAll("a, button")].find((e) => e.innerText.startsWith(%q));
			control?.focus();
			document.activeElement === control;
		}`, topmost, label)
	})
	b.keys("\r")
}

// keys types the keys. It sends each character with the key-down event, as a keyboard does.
// chromedp would send the character in a later event, by which time the focus may have moved.
func (b browser) keys(keys string) {
	b.r.T.Helper()
	for _, key := range keys {
		events := kb.Encode(key)
		down, up := events[0], events[len(events)-1]
		down.Text = events[1].Text
		rig.Must(chromedp.Call(b.ctx, input.DispatchKeyEvent, *down))(b.r.T)
		rig.Must(chromedp.Call(b.ctx, input.DispatchKeyEvent, *up))(b.r.T)
	}
}

// fill replaces the contents of the named field by typing the keys.
func (b browser) fill(name, keys string) {
	b.r.T.Helper()
	b.r.Eventually("there is a field "+name, func() bool {
		return evaluate[bool](b, `{
			const field = %s.querySelector("[name=%s]");
			field?.focus();
			field?.select();
			!!field;
		}`, topmost, name)
	})
	b.keys("\b" + keys)
}

// picture saves a screenshot if the -screenshots flag is set.
func (b browser) picture(name string) {
	b.r.T.Helper()
	if *screenshots != "" {
		image := rig.Must(chromedp.Run(b.ctx, chromedp.CaptureScreenshot()))(b.r.T)
		rig.Must(0, os.WriteFile(filepath.Join(*screenshots, name+".png"), image, 0o600))(b.r.T)
	}
}
