// The row of one view, consumer or listener.

import { element } from "./dom.js";
import { count, counted, duration, moment, prose } from "./text.js";

export const CHART_SECONDS = 300;
const GAP_SECONDS = 20;
const LOWEST_TOP = 5; // so that a lag of milliseconds draws no mountain
const RESTING = ["idle", "standby", "elsewhere", "on demand"];

export const keyOf = (output) => `${output.kind}/${output.name}`;
export const toneOf = ({ level, state }) => (level === "ok" && RESTING.includes(state) ? "resting" : level);

// `points` are pairs of a time and a value, oldest first.
function chart(points, now, tone) {
  const top = Math.max(LOWEST_TOP, ...points.map(([, value]) => value));
  const steps = points.map(([time, value], place) => {
    const at = `${Math.round(time - now + CHART_SECONDS)},${Math.round(100 - (100 * value) / top)}`;
    return place && time - points[place - 1][0] < GAP_SECONDS ? `L${at}` : `M${at}h0`;
  });
  const box = { class: `chart ${tone}`, viewBox: `0 0 ${CHART_SECONDS} 100`, preserveAspectRatio: "none", "aria-hidden": "true" };
  return element("svg", box,
    element("path", { class: "axis", d: `M0,100H${CHART_SECONDS}` }),
    element("path", { class: "line", d: steps.join("") }));
}

function behind({ behind_seconds: seconds, waiting }) {
  const queued = waiting != null && `${count(waiting)} waiting`;
  if (seconds == null) return element("span", "behind", queued || "–");
  return element("span", "behind", element("span", {}, duration(seconds)), waiting > 0 && element("span", "faint small", queued));
}

function progress({ keys_done: done, keys_estimated: total }) {
  const isKnown = total > done; // statistics can be far too low
  return element("span", "backfill",
    isKnown && element("progress", { value: done, max: total, "aria-label": "Backfill" }),
    `${count(done)}${isKnown ? ` of about ${count(total)}` : ""} keys`);
}

const section = (title, ...children) => element("div", { "data-key": title }, element("h3", {}, title), ...children);

function deadLetters(name, { count: total, newest, problem }) {
  const letters = newest.map(({ id, time, summary }) =>
    element("li", { class: "letter", "data-key": id }, element("div", "faint small", `${id} · ${moment(time)}`), prose(summary)));
  const shown = total > newest.length ? `The newest ${newest.length} of ${count(total)}. ` : "";
  const fix = `${shown}Fix the cause, then \`cdc dead retry --source ${name}\`. Or give up with \`cdc dead drop ID\`.`;
  return section("Dead letters", element("ul", {}, letters), element("p", "fix", prose(problem ?? (total ? fix : "None."))));
}

function inside({ name, kind }, view, details) {
  return element("div", "inside",
    view?.position && section("Shows every commit before", element("code", "copied", view.position)),
    view?.dead_keys.length && section("Dead keys", element("code", {}, view.dead_keys.join(", "))),
    details.dead ? deadLetters(name, details.dead) : element("p", "faint", details.problem ?? "Loading…"),
    kind === "view" && details.plan && section("What it follows", element("pre", "plan", prose(details.plan))));
}

// `details` is there once the row has been opened.
export function row(output, { description, view, points, now, details, isHidden }) {
  const tone = toneOf(output);
  const deadKeys = view?.dead_keys.length;
  return element("details", { "data-key": keyOf(output), hidden: isHidden ? "" : null },
    element("summary", {},
      element("span", "title", element("b", {}, output.name), element("span", "kind faint small", output.kind)),
      element("span", `state ${tone}`, output.state),
      behind(output),
      element("span", `notes small ${tone}`,
        element("span", "feeds faint", prose(description)),
        output.backfill ? progress(output.backfill) : output.detail && element("span", "note", prose(output.detail)),
        deadKeys && !output.detail && element("span", "faint", counted(deadKeys, "dead key"))),
      chart(points, now, tone)),
    details && inside(output, view, details));
}
