import { api } from "./api.js";
import { $, duration, el, whole } from "./dom.js";

// parseEntries reads: plan=free user=alice agent="two words"
function parseEntries(text) {
  return (text.match(/(?:"(?:\\.|[^"\\])*"|\S)+/g) ?? []).map(word => {
    const [, key, value] = word.match(/^([^=]+)=(.*)$/) ?? [];
    if (!key) throw new Error(`“${word}” is not key=value. Put a value with spaces in double quotes.`);
    return { key, value: /^".*"$/.test(value) ? JSON.parse(value) : value };
  });
}

function budget(b) {
  const meter = Object.assign(el("meter"), { max: b.size, value: b.remaining });
  const when = b.retry_after_seconds ? `retry in ${duration(b.retry_after_seconds)}`
    : b.remaining < b.size && `full in ${duration(b.reset_seconds ?? 0)}`;
  return el("li",
    el("div", b.name && `${b.name}: `, `${b.limit}, ${b.algorithm}`, el("p.quiet", when)),
    meter,
    el(b.remaining ? "b" : "b.refused", `${whole(b.remaining)} of ${whole(b.size)} left`));
}

async function explain() {
  const { match, budgets, estimate } = await api("usage", { domain: $("domain").value, entries: parseEntries($("entries").value) });
  return el("div",
    el(match.outcome === "matched" ? "pre.good" : "pre.shadowed", match.summary),
    (match.hints ?? []).map(hint => el("pre", `hint: ${hint}`)),
    match.candidates && el("pre", `candidates: ${match.candidates.join(", ")}`),
    !budgets.length && (match.limits ?? []).map(limit => el("pre", `limit: ${limit}`)),
    estimate && el("p.shadowed", "Redis is not answering, so this is one replica’s estimate."),
    el("ul", budgets.map(budget))).childNodes;
}

$("lookup").addEventListener("submit", async event => {
  event.preventDefault();
  $("answer").replaceChildren(...await explain().catch(error => [el("p.refused", error.message)]));
});
