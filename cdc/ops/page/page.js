// Names and errors can hold row data, so everything is put on the page as text, never as markup.

const REFRESH_MS = 2000;
const ANSWER_MS = 8000;
const SLOW_SECONDS = 30;
const LONG_QUEUE = 10000;
const TONES = { working: "good", standby: "", starting: "warn", waiting: "bad", failed: "bad" };

const byId = (id) => document.getElementById(id);
const count = (number) => (number == null ? "–" : Math.round(number).toLocaleString("en"));
const shown = new Map();
let earlier = null;
let wires = [];

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

// What has not changed is left alone, so that text stays selected while it is being copied.
function show(id, children) {
  const markup = children.map((child) => child.outerHTML).join("");
  if (shown.get(id) !== markup) byId(id).replaceChildren(...children);
  shown.set(id, markup);
}

function duration(seconds) {
  if (seconds == null) return "–";
  if (seconds < 90) return `${seconds.toFixed(1)} s`;
  if (seconds < 5400) return `${Math.round(seconds / 60)} min`;
  return seconds < 172800 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86400)} days`;
}

function size(bytes) {
  const power = Math.min(Math.floor(Math.log10(bytes || 1) / 3), 3);
  return `${(bytes / 1000 ** power).toFixed(power && 1)} ${["bytes", "kB", "MB", "GB"][power]}`;
}

function perSecond(status, total) {
  if (earlier?.daemon.started !== status.daemon.started) return null;
  const seconds = (Date.parse(status.time) - Date.parse(earlier.time)) / 1000;
  return (total(status.daemon) - total(earlier.daemon)) / seconds;
}

function showState(text, tone) {
  Object.assign(byId("state"), { textContent: text, className: `badge ${tone}` });
  document.title = `${byId("name").textContent}: ${text}`;
}

function showHeader({ name, time, daemon, binlog, broker }) {
  const waiting = daemon.parts.filter((part) => TONES[part.state] === "bad");
  byId("name").textContent = name;
  const uptime = duration((Date.parse(time) - Date.parse(daemon.started)) / 1000);
  byId("about").textContent = `${binlog.position ?? "no position yet"} · up ${uptime} · version ${daemon.version}`;
  if (daemon.ready) showState("ready", "good");
  else if (waiting.length) showState(waiting.some((part) => part.state === "failed") ? "failed" : "waiting", "bad");
  else showState(daemon.parts.some((part) => part.state === "starting") ? "starting" : "standby", "warn");
  const alerts = new Set([...waiting.map((part) => part.waiting_for), binlog.problem, broker.problem]);
  if (daemon.reload_failed) alerts.add("The last reload was refused, so the old listeners are still running.");
  show("alerts", [...alerts].filter(Boolean).map((text) => element("div", "alert bad", text)));
}

function showFigures(status) {
  const { daemon, binlog, broker } = status;
  const figure = (label, value, detail, tone = "") =>
    element("div", `card ${tone}`, element("div", "label", label), element("div", "value", value), element("div", "detail", detail));
  const unfinished = [...broker.queues.map((queue) => queue.messages), ...daemon.parts.map((part) => part.in_hand)];
  const backlog = broker.problem ? null : unfinished.reduce((sum, messages) => sum + messages, 0);
  const behind = binlog.lag_bytes == null ? "not known" : `${size(binlog.lag_bytes)} of binlog`;
  show("figures", [
    figure("Lag", duration(binlog.lag_seconds), behind, binlog.lag_seconds > SLOW_SECONDS ? "bad" : ""),
    figure("Rows a second", count(perSecond(status, (it) => it.rows)), `${count(daemon.rows)} read`),
    figure("Messages a second", count(perSecond(status, (it) => it.confirmed)), `${count(daemon.confirmed)} confirmed`),
    figure("Backlog", count(backlog), "queued or unacknowledged", backlog > LONG_QUEUE ? "warn" : ""),
    figure("Dead letters", count(broker.dead_letters), "parked with a reason", broker.dead_letters ? "bad" : ""),
  ]);
}

function node(name, detail = "", tone = "") {
  const breakingAtDots = name.split(/(?<=\.)/).flatMap((piece) => [piece, element("wbr", "")]);
  const made = element("div", `node ${tone}`, element("b", "", ...breakingAtDots), element("div", "detail", detail));
  made.dataset.name = name;
  return made;
}

function queueNode(name, { broker }) {
  const queue = broker.queues.find((each) => each.name === name);
  if (queue?.messages == null) return node(name, queue ? "not declared yet" : "not known");
  const readers = queue.consumers === 1 ? "1 consumer" : `${queue.consumers || "no"} consumers`;
  const isPilingUp = queue.messages > (queue.consumers ? LONG_QUEUE : 0);
  return node(name, `${count(queue.messages)} waiting · ${readers}`, isPilingUp ? "warn" : "");
}

function consumerNode({ name, kind }, status) {
  const part = status.daemon.parts.find((each) => each.name === name);
  if (!part) return node(name, `${kind} · not in this process`);
  const rate = perSecond(status, (it) => new Map(Object.entries(it.consumed)).get(name) ?? 0);
  return node(name, `${part.state} · ${count(rate)}/s · ${count(part.in_hand)} unacknowledged`, TONES[part.state]);
}

// A column follows the order of the one after it, which keeps most wires from crossing.
function showFlow(status, { listeners, consumers }) {
  const queues = [...new Set([...consumers, ...listeners].flatMap((each) => each.queues))];
  const place = (listener) => queues.indexOf(listener.queues[0]);
  listeners = [...listeners].sort((one, other) => place(one) - place(other));
  const tables = [...new Set(listeners.flatMap((listener) => listener.tables))];
  show("tables", tables.map((table) => node(table)));
  show("listeners", listeners.map(({ name, exchange, sink, to = exchange || sink }) => node(name, to ? `to ${to}` : "")));
  show("queues", queues.map((queue) => queueNode(queue, status)));
  show("consumers", consumers.map((consumer) => consumerNode(consumer, status)));
  wires = [
    ...listeners.flatMap((each) => each.tables.map((table) => [`tables/${table}`, `listeners/${each.name}`])),
    ...listeners.flatMap((each) => each.queues.map((queue) => [`listeners/${each.name}`, `queues/${queue}`])),
    ...consumers.flatMap((each) => each.queues.map((queue) => [`queues/${queue}`, `consumers/${each.name}`])),
  ];
  drawWires();
}

function drawWires() {
  const origin = byId("diagram").getBoundingClientRect();
  const nodes = [...document.querySelectorAll(".node")];
  const boxes = new Map(nodes.map((each) => [`${each.parentNode.id}/${each.dataset.name}`, each.getBoundingClientRect()]));
  const paths = wires.map((ends) => {
    const [from, to] = ends.map((end) => boxes.get(end));
    const [left, right] = [from.right - origin.left, to.left - origin.left];
    const [start, end] = [from, to].map((box) => box.top + box.height / 2 - origin.top);
    const middle = (left + right) / 2;
    const path = document.createElementNS(byId("wires").namespaceURI, "path");
    path.setAttribute("d", `M${left},${start} C${middle},${start} ${middle},${end} ${right},${end}`);
    return path;
  });
  show("wires", paths);
}

function showErrors({ errors }) {
  const rows = errors.map(({ time, part, message, hint }) =>
    element("div", "error",
      element("div", "faint", new Date(time).toLocaleString("sv")),  // Swedish writes 2027-01-02 08:00:00
      element("div", "", part),
      element("div", "", message, element("div", "detail", hint ?? ""))));
  show("errors", rows.length ? rows : [element("div", "faint", "None.")]);
}

async function read(path) {
  // From the origin, because fetch refuses a page address that holds a proxy's user and password.
  const reply = await fetch(new URL(path, location.origin + location.pathname), { signal: AbortSignal.timeout(ANSWER_MS) });
  if (!reply.ok) throw new Error(`${path}: ${reply.status}`);
  return reply.json();
}

async function refresh() {
  const answers = await Promise.all([read("status.json"), read("layout.json")]).catch(() => null);
  setTimeout(refresh, REFRESH_MS);
  document.body.classList.toggle("offline", !answers);
  if (!answers) {
    showState("no answer", "bad");
    show("alerts", [element("div", "alert bad", "The daemon does not answer. These are its last figures.")]);
    return;
  }
  const [status, layout] = answers;
  showHeader(status);
  showFigures(status);
  showFlow(status, layout);
  showErrors(status);
  earlier = status;
}

addEventListener("resize", drawWires);
refresh();
