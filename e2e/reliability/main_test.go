// Package reliability runs the server against real processes that fail.
//
// By default the tests assert only what holds however busy the machine is, and
// log their times. With -measure they run one at a time, hold those times to
// their targets, and rewrite the tables of docs/reliability.md.
package reliability

import (
	"flag"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/envoy-rls/envoy-rls/internal/testbed"
)

var measuring = flag.Bool("measure", false, "assert the time targets and rewrite the tables in docs/reliability.md")

func TestMain(m *testing.M) {
	// The tests mostly wait, so more can run at once than there are cores.
	_ = flag.Set("test.parallel", "5")
	flag.Parse()
	if *measuring {
		_ = flag.Set("test.parallel", "1")
	}
	m.Run()
}

// target fails a measuring run in which a figure misses its target.
func target(t *testing.T, met bool, format string, args ...any) {
	t.Helper()
	if *measuring && !met {
		t.Errorf("missed a target: "+format, args...)
	}
}

// A table collects the figures of a test and its subtests.
type table struct {
	mu   sync.Mutex
	rows []string
}

// newTable returns a table that is logged when the test ends. A measuring run
// also puts it between the manual's markers of that name.
func newTable(t *testing.T, name string, headings ...any) *table {
	tb := &table{}
	t.Cleanup(func() {
		slices.Sort(tb.rows)
		text := tableRow(headings) + strings.Repeat("|---", len(headings)) + "|\n" + strings.Join(tb.rows, "")
		t.Logf("\n%s", text)
		if *measuring && len(tb.rows) > 0 {
			publish(t, name, fmt.Sprintf("%s\nMeasured on %d cores (%s/%s), shared by every process of the test.\n",
				text, runtime.NumCPU(), runtime.GOOS, runtime.GOARCH))
		}
	})
	return tb
}

func (tb *table) add(cells ...any) {
	tb.mu.Lock()
	defer tb.mu.Unlock()
	tb.rows = append(tb.rows, tableRow(cells))
}

func tableRow(cells []any) string {
	var row strings.Builder
	for _, cell := range cells {
		if d, ok := cell.(time.Duration); ok {
			cell = fmt.Sprintf("%d ms", d.Milliseconds())
		}
		fmt.Fprintf(&row, "| %v ", cell)
	}
	return row.String() + "|\n"
}

func publish(t *testing.T, name, text string) {
	const manual = "docs/reliability.md"
	begin, end := "<!-- "+name+" -->\n", "<!-- /"+name+" -->"
	before, rest, _ := strings.Cut(testbed.RepoFile(t, manual), begin)
	_, after, found := strings.Cut(rest, end)
	if !found {
		t.Fatalf("%s has no markers for the table %q", manual, name)
	}
	must(t, os.WriteFile(testbed.RepoPath(t, manual), []byte(before+begin+text+end+after), 0o644))
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}
