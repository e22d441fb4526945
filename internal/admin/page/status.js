import { api, token, Unauthorized } from "./api.js";
import { History, kinds } from "./chart.js";
import { $, count, duration, el, fill, short, whole } from "./dom.js";
import "./lookup.js";

const total = new History();
let histories = new Map(); // of the rules on show

const ago = (status, time) => `${duration((Date.parse(status.now) - Date.parse(time)) / 1000)} ago`;
const shardsDown = store => Object.keys(store.shards ?? {}).filter(name => !store.shards[name]);

const meanwhile = {
  local: "Each replica is limiting on its own share.",
  allow: "Calls are being let through.",
  deny: "Calls are being refused.",
  error: "Calls are failing.",
};

function showNotices(status) {
  const { load, store } = status;
  const down = shardsDown(store);
  const notices = [
    down.length && ["refused", `Redis is not answering. ${meanwhile[store.on_failure]}`, down],
    load.errors && ["refused", `New rules were rejected ${ago(status, load.failed_at)}.${load.loaded_at ? " The last good ones are in force." : ""}`, load.errors],
    !load.loaded_at && ["refused", "No rules have been loaded yet.", []],
    status.shadow_mode && ["shadowed", "Shadow mode is on: nothing is refused.", []],
    load.warnings && ["shadowed", "The rules loaded with warnings.", load.warnings],
  ].filter(Boolean);
  fill("notices", notices.map(([tone, title, lines]) => el(`div.card.notice.${tone}`, el("h2", title), lines.map(line => el("pre", line)))));
  showHealth(...(notices[0]?.[0] === "refused" ? ["refused", "Degraded"] : ["good", "Healthy"]));
}

function showHealth(tone, text) {
  $("health").className = `badge ${tone}`;
  if ($("health").textContent !== text) $("health").textContent = text; // screen readers speak each change
}

function figures(history, shown) {
  return shown.map(kind => el("div", el(history.latest(kind) ? `b.${kind}` : "b.quiet", short(history.latest(kind))), el("span.quiet", kind)));
}

function showTraffic(status) {
  total.record(status.total, Date.parse(status.now));
  fill("totals", figures(total, kinds.filter(kind => kind !== "shadowed" || status.total.shadowed)));
  fill("chart", [total.chart()]);
  $("peak").textContent = `peak ${short(total.peak())}`;
}

function showState(status) {
  const { load, store } = status;
  const shards = Object.keys(store.shards ?? {}).length;
  const down = shardsDown(store).length;
  const rows = [
    ["Rules", whole(load.rules), load.loaded_at && el("span.quiet", ` loaded ${ago(status, load.loaded_at)}`)],
    store.redis
      ? ["Store", "Redis ", el(down ? "span.badge.refused" : "span.badge.good", `${shards - down} of ${shards} up`)]
      : ["Store", "In this process", el("p.quiet", "not shared with other replicas")],
    store.redis && ["Replicas", whole(store.replicas ?? 1)],
    store.redis && ["On failure", store.on_failure],
    ...(status.services ?? []).map(service => [
      el("code", service.name),
      el(service.capacity ? "span" : "span.refused", `${whole(service.capacity)}/s from ${count(service.instances.length, "instance")}`),
      service.instances.slice(0, 5).map(instance => el("p.quiet", `${instance.address} · ${whole(instance.capacity)}/s`)),
    ]),
  ];
  fill("state", rows.filter(Boolean).flatMap(([name, ...value]) => [el("dt", name), el("dd", ...value)]));
}

function showRules(status) {
  const rules = status.rules ?? [];
  const before = histories;
  histories = new Map();
  fill("rules", rules.map(rule => {
    const id = JSON.stringify([rule.domain, rule.path]);
    const history = before.get(id) ?? new History();
    histories.set(id, history);
    history.record(rule, Date.parse(status.now));
    const shadow = rule.shadow || status.shadow_mode;
    return el("li",
      el("div",
        el("code", el("span.quiet", `${rule.domain} `), rule.path), " ", shadow && el("span.badge.shadowed", "shadow"),
        rule.limits.map(limit => el("p.quiet", limit))),
      history.chart(),
      el("div.figures", figures(history, ["admitted", shadow ? "shadowed" : "refused"])));
  }), status.load.rules ? "No rule passes the filter." : "There are no rules.");
  rules.forEach((rule, i) => $("rules").children[i]?.setAttribute("title", rule.position));
  $("rules-shown").textContent = rules.length < status.rules_matching ? `the busiest ${rules.length} of ${whole(status.rules_matching)}` : "";
}

function sighting(status, seen, tone, notes) {
  return el("li",
    el("div", el("code", el("span.quiet", `${seen.domain} `), seen.descriptor), notes.map(note => el("p.quiet", note))),
    Object.assign(el(`b.${tone}`, short(seen.recent)), { title: `last seen ${ago(status, seen.last)}` }));
}

const whyUnmatched = {
  unknown_domain: () => "no rules have this domain",
  no_match: entry => `entry ${entry} matches nothing`,
  too_deep: entry => `entry ${entry} is one level too deep`,
  too_shallow: () => "the limits need more entries",
  no_limit: () => "its descriptor has no rate_limit",
};

function showSightings(status) {
  fill("refused", (status.refused ?? []).map(seen => {
    const shadow = seen.shadow || status.shadow_mode;
    return sighting(status, seen, shadow ? "shadowed" : "refused", [shadow && "let through by shadow mode", !seen.rule && "by a limit that Envoy sent"].filter(Boolean));
  }), "Nobody has been refused lately.");
  fill("unmatched", (status.unmatched ?? []).map(seen =>
    sighting(status, seen, "shadowed", [whyUnmatched[seen.outcome](seen.entries_matched + 1), ...seen.hints ?? []])),
  "Nothing has gone unmatched lately.");
}

function showDomains({ load: { domains } }) {
  if (JSON.stringify(domains) === $("domains").dataset.shown) return;
  $("domains").dataset.shown = JSON.stringify(domains);
  fill("domains", domains.map(name => new Option(name, name)));
  $("domain").value ||= domains[0] ?? "";
}

let timer, latest;

// refresh asks for the status now, and then each second while the page is in
// view; less often if huge rules or a busy server make the answer slow.
async function refresh() {
  clearTimeout(timer);
  const asked = performance.now();
  const request = latest = api(`status?${new URLSearchParams({ filter: $("filter").value })}`);
  const status = await request.catch(error => error);
  if (request !== latest) return;

  const locked = status instanceof Unauthorized;
  const main = document.querySelector("main");
  $("login").hidden = !locked;
  if (locked) {
    main.hidden = true;
    $("login-error").textContent = token.get() ? status.message : "";
    $("token").focus();
    return showHealth("shadowed", "Locked");
  }
  if (!document.hidden) timer = setTimeout(refresh, Math.min(Math.max(10 * (performance.now() - asked), 1000), 5000));
  main.classList.toggle("stale", status instanceof Error);
  if (status instanceof Error) return showHealth("refused", "No answer");

  main.hidden = false;
  $("version").textContent = status.version;
  for (const show of [showNotices, showTraffic, showState, showRules, showSightings, showDomains]) show(status);
}

$("login").addEventListener("submit", event => {
  event.preventDefault();
  token.set($("token").value);
  $("login").reset();
  refresh();
});
$("filter").addEventListener("input", () => {
  clearTimeout(timer);
  timer = setTimeout(refresh, 200);
});
document.addEventListener("visibilitychange", refresh);
refresh();
