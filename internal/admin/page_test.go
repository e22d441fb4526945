//go:build tools

package admin

import (
	"context"
	"errors"
	"fmt"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/envoy-rls/envoy-rls/internal/testbed"
)

type browser struct {
	t   *testing.T
	ctx context.Context
}

func openPage(t *testing.T, url string) browser {
	t.Helper()
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(testbed.Program(t, "chromium")), chromedp.DisableGPU,
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("no-sandbox", os.Geteuid() == 0))
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, options...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)
	b := browser{t, ctx}
	b.do(chromedp.Navigate(url))
	return b
}

func (b browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	if err := chromedp.Do(b.ctx, steps...); err != nil {
		b.t.Fatal(err)
	}
}

func (b browser) holds(condition string) bool {
	b.t.Helper()
	holds, err := chromedp.Run(b.ctx, chromedp.Evaluate[bool](condition))
	if err != nil {
		b.t.Fatal(err)
	}
	return holds
}

// shows waits until an element is visible and has the text.
func (b browser) shows(selector, text string) {
	b.t.Helper()
	testbed.Eventually(b.t, fmt.Sprintf("%s to show %q", selector, text), func() bool {
		return b.holds(fmt.Sprintf(`[...document.querySelectorAll(%q)].some(e => e.checkVisibility() && e.innerText.includes(%q))`, selector, text))
	})
}

func (b browser) enter(selector, text string) {
	b.t.Helper()
	b.holds(fmt.Sprintf(`!(document.querySelector(%q).value = "")`, selector))
	b.do(chromedp.SendKeys(chromedp.CSS(selector), text+"\n"))
}

func TestStatusPageInABrowser(t *testing.T) {
	const markup = `<img><u>text</u>`
	f := newFixture(t, "sesame", testRules)
	server := httptest.NewServer(f)
	defer server.Close()
	b := openPage(t, server.URL)

	b.shows("#login", "wants its admin token")
	b.enter("#token", "barley")
	b.shows("#login-error", "refused the token")
	b.enter("#token", "sesame")
	b.shows("#health", "Healthy")
	b.do(chromedp.Reload())
	b.shows("#rules", "per-user: 2/hour")

	testbed.Eventually(t, "refusals in the first rule's chart", func() bool {
		f.call(1, "api", "user=secret")
		return b.holds(`document.querySelector("#rules path.refused").getBBox().height > 0.5`)
	})
	f.call(1, "api", "tenant="+markup)
	f.call(1, markup, markup+"=secret", strings.Repeat("wide", 100)+"=")
	f.decisions.RejectRules(errors.New("rules.yaml:3:1: " + markup))
	b.shows("#refused", "user=•••")
	b.shows("#refused", "tenant="+markup)
	b.shows("#unmatched", markup+"=•••")
	b.shows("#notices", "rules.yaml:3:1: "+markup)
	b.shows("#health", "Degraded")
	if b.holds(`document.body.textContent.includes("secret")`) {
		t.Error("the page shows a private value")
	}

	f.call(1, "api", "user=two words")
	b.enter("#entries", `user="two words"`)
	b.shows("#answer", "1 of 2 left")
	b.enter("#entries", "usr="+markup)
	b.shows("#answer", `did you mean the key "user"?`)
	if b.holds(`!!document.querySelector("main u, main img")`) {
		t.Error("request text became markup")
	}
	b.enter("#entries", "alice")
	b.shows("#answer", "is not key=value")

	for _, width := range []int64{1280, 700, 360} {
		b.do(chromedp.EmulateViewport(width, 800))
		if b.holds(`document.documentElement.scrollWidth > innerWidth`) {
			t.Errorf("the page scrolls sideways at a width of %d", width)
		}
	}

	f.decisions.SetRules(loadRules(t, manyRules(2000)))
	b.shows("#rules-shown", "the busiest 50 of 2,000")
	b.enter("#filter", "t1999")
	b.shows("#rules li:only-child", "Tenant=t1999")

	server.Close()
	b.shows("#health", "No answer")
}
