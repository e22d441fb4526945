package main

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/language"
	"golang.org/x/text/message"
)

// A column is something that a run can measure.
type column struct{ title, format string }

var (
	throughput = column{"Decisions/s", "%.0f"}
	p50        = column{"p50, ms", "%.3f"}
	p99        = column{"p99, ms", "%.3f"}
	slowest    = column{"Slowest, ms", "%.1f"}
	serverCPU  = column{"Server CPU, µs", "%.1f"}
	redisCPU   = column{"Redis CPU, µs", "%.2f"}
	redisShare = column{"Reaching Redis", "%.2f%%"}

	speedColumns = []column{throughput, p50, p99, serverCPU, redisCPU}
)

// numbers groups digits in thousands.
var numbers = message.NewPrinter(language.English)

// A reading is what one run measured.
type reading map[column]float64

// A row is one thing to measure, and the readings of its runs.
type row struct {
	labels []string
	run    func(testing.TB) reading
	// peer marks another project's server, whose faults are shown but do not fail the benchmark.
	peer bool

	readings []reading
	faults   []string
}

func (r *row) name() string { return strings.Join(r.labels, " ") }

func (r *row) lastLabel() string { return r.labels[len(r.labels)-1] }

// values returns what the runs that measured c found.
func (r *row) values(c column) (values []float64) {
	for _, reading := range r.readings {
		if value, ok := reading[c]; ok {
			values = append(values, value)
		}
	}
	return values
}

// median returns the median over the runs, or 0 if none measured c.
func (r *row) median(c column) float64 {
	if values := r.values(c); len(values) > 0 {
		return median(values)
	}
	return 0
}

// A ratio divides each row's median by that of the row which has the same
// labels but for the last, against.
type ratio struct {
	title   string
	column  column
	against string
}

// A table is rows whose runs are interleaved, so that a slow spell of the
// machine falls on all alike.
type table struct {
	title, about string
	labels       []string
	columns      []column // the range of the first is shown too
	ratios       []ratio
	runs         int
	rows         []*row
}

func (t *table) add(run func(testing.TB) reading, labels ...string) {
	t.rows = append(t.rows, &row{labels: labels, run: run})
}

// measure runs the table's rows and prints it. It fails only if interrupted.
func (b *bench) measure(t *table) error {
	t.rows = slices.DeleteFunc(t.rows, func(r *row) bool { return !b.only.MatchString(r.name()) })
	t.runs = cmp.Or(b.runs, t.runs)
	for run := 1; run <= t.runs; run++ {
		for _, r := range t.rows {
			name := t.title + ": " + r.name()
			fmt.Fprintf(b.progress, "%s, run %d of %d\n", name, run, t.runs)
			faults := within(b.ctx, name, b.progress, func(t testing.TB) { r.readings = append(r.readings, r.run(t)) })
			if err := b.ctx.Err(); err != nil {
				return err
			}
			for _, fault := range faults {
				r.faults = append(r.faults, fmt.Sprintf("%s, run %d: %s", r.name(), run, fault))
				b.faulty = b.faulty || !r.peer
			}
		}
	}
	if len(t.rows) > 0 {
		t.print(b.out)
	}
	return nil
}

func (t *table) print(out io.Writer) {
	titles := slices.Clone(t.labels)
	for _, c := range t.columns {
		titles = append(titles, c.title)
	}
	for _, ratio := range t.ratios {
		titles = append(titles, ratio.title)
	}
	fmt.Fprintf(out, "\n### %s\n\n%s Runs of each row: %d; figures are medians, with the range in brackets.\n\n", t.title, t.about, t.runs)
	fmt.Fprintf(out, "| %s |\n%s%s|\n", strings.Join(titles, " | "),
		strings.Repeat("|---", len(t.labels)), strings.Repeat("|--:", len(titles)-len(t.labels)))
	var faults []string
	for _, r := range t.rows {
		fmt.Fprintf(out, "| %s |\n", strings.Join(t.cells(r), " | "))
		faults = append(faults, r.faults...)
	}
	if len(faults) > 0 {
		fmt.Fprintf(out, "\nFaults:\n\n- %s\n", strings.Join(faults, "\n- "))
	}
}

func (t *table) cells(r *row) []string {
	cells := slices.Clone(r.labels)
	if len(r.faults) > 0 {
		cells[len(cells)-1] += " (faults)"
	}
	for i, c := range t.columns {
		cell, values := "", r.values(c)
		if len(values) > 0 {
			cell = numbers.Sprintf(c.format, median(values))
		}
		if i == 0 && len(values) > 1 {
			cell += numbers.Sprintf(" ("+c.format+" to "+c.format+")", slices.Min(values), slices.Max(values))
		}
		cells = append(cells, cell)
	}
	for _, ratio := range t.ratios {
		cells = append(cells, t.ratioCell(r, ratio))
	}
	return cells
}

func (t *table) ratioCell(r *row, ratio ratio) string {
	labels := append(slices.Clone(r.labels[:len(r.labels)-1]), ratio.against)
	for _, other := range t.rows {
		if slices.Equal(other.labels, labels) && other.median(ratio.column) > 0 && len(r.values(ratio.column)) > 0 {
			return fmt.Sprintf("%.2fx", r.median(ratio.column)/other.median(ratio.column))
		}
	}
	return ""
}
