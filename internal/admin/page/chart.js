import { el } from "./dom.js";

export const kinds = ["admitted", "shadowed", "refused"];
const bars = 60;

// A History turns readings of a rule's counters into its recent rates.
export class History {
  rates = [];

  record(counters, at) {
    const seconds = (at - this.at) / 1000;
    if (seconds < 0.5) return; // too short to give a steady rate
    if (this.counters) {
      const rate = Object.fromEntries(kinds.map(kind => [kind, Math.max(counters[kind] - this.counters[kind], 0) / seconds]));
      const elapsed = Array(Math.min(Math.round(seconds), bars)).fill(rate);
      this.rates = [...this.rates, ...elapsed].slice(-bars);
    }
    Object.assign(this, { counters, at });
  }

  latest(kind) { return this.rates.at(-1)?.[kind] ?? 0; }

  peak() { return Math.max(0, ...this.rates.map(rate => kinds.reduce((sum, kind) => sum + rate[kind], 0))); }

  // chart stacks the kinds in one bar a second, the newest on the right.
  chart() {
    const top = this.peak() || 1;
    const floors = this.rates.map(() => 1);
    const svg = el("svg", kinds.map(kind => {
      const path = el(`path.${kind}`);
      path.setAttribute("d", this.rates.map((rate, i) => {
        const height = rate[kind] / top;
        floors[i] -= height;
        return `M${bars - this.rates.length + i} ${floors[i].toFixed(3)}h.8v${height.toFixed(3)}h-.8z`;
      }).join(""));
      return path;
    }));
    svg.setAttribute("viewBox", `0 0 ${bars} 1`);
    svg.setAttribute("preserveAspectRatio", "none");
    svg.setAttribute("aria-hidden", "true"); // the figures beside it say the same
    return svg;
  }
}
