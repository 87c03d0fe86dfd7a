// Asks the daemon, and shows what it says. The verdict and the problems are the daemon's own.

import { byId, element, show } from "./dom.js";
import { CHART_SECONDS, keyOf, row, toneOf } from "./rows.js";
import { count, counted, duration, moment, prose, rate, size, some } from "./text.js";

const REFRESH_MS = 2000;
const ANSWER_MS = 8000;
const SLOW_ANSWER_MS = 60000; // for what needs the catalog, or the dead letters
const LAYOUT_MS = 60000;
const RATE_SECONDS = 60;
const PROBLEMS_SHOWN = 4;

let status = null; // the last that came
let isLost = false;
let layout = { descriptions: {}, subject: null, askedAt: 0, isPending: false };
let earlierLags = [];
let readings = []; // the counters of the last minute
let charts = new Map();
const opened = new Map(); // the details of each open row

const secondsOf = (report) => Date.parse(report.time) / 1000;

async function read(path, milliseconds = ANSWER_MS) {
  // From the origin, because fetch refuses a page address that holds a proxy's user and password.
  const reply = await fetch(new URL(path, location.origin + location.pathname), { signal: AbortSignal.timeout(milliseconds) });
  if (!reply.ok) throw new Error(`${path}: ${reply.status}`);
  return reply.json();
}

function remember() {
  const { daemon, outputs } = status;
  const now = secondsOf(status);
  readings = readings.filter((each) => each.started === daemon.started && now - each.time <= RATE_SECONDS);
  readings.push({ time: now, started: daemon.started, rows: daemon.rows });
  charts = new Map(outputs.map((output) => {
    const isSampled = output.kind !== "listener" && output.behind_seconds != null;
    const points = charts.get(keyOf(output))
      ?? (isSampled ? earlierLags.map(([time, lags]) => [time, lags.get(output.name) ?? 0]) : []);
    const value = output.behind_seconds ?? output.waiting;
    if (value != null) points.push([now, value]);
    return [keyOf(output), points.filter(([time]) => now - time <= CHART_SECONDS)];
  }));
  earlierLags = [];
}

function lostContact() {
  const since = status ? ` since ${moment(status.time)}. The figures below are from then` : "";
  const fix = "On its machine, run `cdc status`, and read its log: `journalctl -u cdc`.";
  return {
    verdict: { level: "critical", text: "No contact with the daemon" },
    problems: [{ level: "critical", parts: [location.host], message: `No answer${since}.`, fix }],
  };
}

function tally({ outputs, errors }) {
  const kinds = new Map();
  for (const { kind } of outputs) kinds.set(kind, (kinds.get(kind) ?? 0) + 1);
  const counts = [...kinds].map(([kind, number]) => counted(number, kind)).sort((one, other) => parseInt(other) - parseInt(one));
  const link = errors.length && [" · ", element("a", { href: "#last-errors" }, counted(errors.length, "recent error"))];
  return [counts.join(" · "), link];
}

function showHealth() {
  const { verdict, problems } = isLost ? lostContact() : status;
  document.title = `${verdict.text} · ${status?.name ?? "cdc"}`;
  byId("health").className = `card ${verdict.level}`;
  show(byId("verdict"), verdict.text);
  show(byId("tally"), ...(status ? tally(status) : []));
  const showsAll = byId("more").ariaExpanded === "true";
  byId("more").hidden = problems.length <= PROBLEMS_SHOWN;
  show(byId("more"), showsAll ? "Show fewer" : `Show all ${count(problems.length)} problems`);
  show(byId("problems"), problems.slice(0, showsAll ? Infinity : PROBLEMS_SHOWN).map(({ level, parts, message, fix }) =>
    element("li", { "data-key": message },
      element("div", { class: `state ${level}`, title: parts.join(", ") }, some(parts) || "pipeline"),
      element("div", {}, element("p", "message", prose(message)), element("p", "fix", "Fix: ", prose(fix))))));
}

function showCapture() {
  const { name, daemon, capture, binlog, broker } = status;
  show(byId("name"), name);
  show(byId("about"), `version ${daemon.version} · up ${duration(secondsOf(status) - Date.parse(daemon.started) / 1000)}`);
  const [first, last] = [readings[0], readings.at(-1)];
  const capturesHere = daemon.parts.some((part) => part.name === "capture" && part.state !== "standby");
  const rows = capturesHere && last.time > first.time ? (last.rows - first.rows) / (last.time - first.time) : null;
  const figure = (label, value, detail, style = "") =>
    element("div", { "data-key": label },
      element("dt", "faint small", label), element("dd", `figure ${style}`, value), element("dd", "faint small", prose(detail)));
  show(byId("capture"),
    figure("Capture", capture.state, capture.level === "ok" ? capture.detail : "It holds up every row below.", `state ${toneOf(capture)}`),
    figure("Behind MySQL", duration(binlog.lag_seconds), binlog.lag_bytes == null ? "not known" : `${size(binlog.lag_bytes)} of binlog`),
    figure("Rows a second", rate(rows), capturesHere ? `${count(daemon.rows)} read` : "not read here"),
    figure("Dead letters", count(broker.dead_letters), ""),
    figure("Position", binlog.position ?? "none yet", "", "copied"));
}

function showOutputs() {
  const words = byId("filter").value.toLowerCase().split(/\s+/).filter(Boolean);
  const views = new Map(status.views.map((view) => [`view/${view.name}`, view]));
  const rows = status.outputs.map((output) => {
    const key = keyOf(output);
    const description = layout.descriptions[key] ?? "";
    const text = [output.name, output.kind, output.state, description].join(" ").toLowerCase();
    const isHidden = !words.every((word) => text.includes(word));
    return row(output, { description, isHidden, view: views.get(key), points: charts.get(key), now: secondsOf(status), details: opened.get(key) });
  });
  show(byId("matches"), words.length && `${count(rows.filter((each) => !each.hidden).length)} of ${count(rows.length)}`);
  show(byId("outputs"), rows);
}

function showErrors() {
  const rows = status.errors.map(({ time, part, parts, message, hint, is_ongoing: isOngoing }) =>
    element("li", { "data-key": `${parts.length ? "" : part} ${message}`, class: isOngoing ? "" : "faint" },
      element("div", {},
        element("div", `state ${isOngoing ? "critical" : "resting"}`, isOngoing ? "ongoing" : "past"),
        element("div", "when small", moment(time)),
        element("div", "small", some(parts) || part)),
      element("div", {}, element("p", {}, prose(message)), hint && element("p", "fix", "Fix: ", prose(hint)))));
  show(byId("errors"), rows.length ? rows : element("li", "faint", "None."));
}

async function updateLayout() {
  const subject = [status.daemon.started, ...status.outputs.map(keyOf).sort()].join();
  if (layout.isPending || (subject === layout.subject && Date.now() - layout.askedAt < LAYOUT_MS)) return;
  layout.isPending = true;
  const descriptions = await read("layout.json", SLOW_ANSWER_MS).catch(() => null);
  layout = descriptions ? { descriptions, subject, askedAt: Date.now() } : { ...layout, isPending: false };
  showOutputs();
}

// Not at each refresh: the daemon must ask MySQL and the broker for them.
async function updateDetails(output) {
  const details = opened.get(keyOf(output));
  const subject = `${status.broker.dead_letters} ${output.level}`;
  if (!details || details.isPending || details.subject === subject) return;
  details.isPending = true;
  const answer = await read(`details.json?name=${encodeURIComponent(output.name)}`, SLOW_ANSWER_MS).catch(() => null);
  Object.assign(details, answer ? { ...answer, subject } : { problem: "The daemon did not answer." }, { isPending: false });
  showOutputs();
}

async function refresh() {
  const answer = await read("status.json").catch(() => null);
  setTimeout(refresh, REFRESH_MS);
  isLost = !answer;
  status = answer ?? status;
  document.body.classList.toggle("offline", isLost);
  showHealth();
  if (isLost) return;
  remember();
  showCapture();
  showOutputs();
  showErrors();
  updateLayout();
  status.outputs.forEach(updateDetails);
}

byId("outputs").addEventListener("toggle", ({ target }) => {
  if (target.open) opened.set(target.dataset.key, {});
  else opened.delete(target.dataset.key);
  showOutputs();
  status.outputs.forEach(updateDetails);
}, true);
byId("filter").addEventListener("input", () => status && showOutputs());
byId("more").addEventListener("click", ({ currentTarget: button }) => {
  button.ariaExpanded = button.ariaExpanded !== "true";
  showHealth();
});
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target === byId("filter") || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  byId("filter").focus();
});

const history = await read("history.json").catch(() => []);
earlierLags = history.map(([time, lags]) => [time, new Map(Object.entries(lags))]);
refresh();
