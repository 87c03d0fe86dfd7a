// Figures, times and messages as the page writes them.

import { element } from "./dom.js";

const NAMES_SHOWN = 3;
// Swedish writes 2027-01-02 08:00:00.
const CLOCK = new Intl.DateTimeFormat("sv", { dateStyle: "short", timeStyle: "long" });
const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });

export const count = (number) => (number == null ? "–" : WHOLE.format(number));
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const rate = (number) => (number > 0 && number < 10 ? number.toPrecision(2) : count(number));
export const moment = (time) => CLOCK.format(new Date(time));

export function duration(seconds) {
  if (seconds == null) return "–";
  if (seconds < 90) return `${seconds.toFixed(seconds && seconds < 10 ? 1 : 0)} s`;
  if (seconds < 5400) return `${Math.round(seconds / 60)} min`;
  return seconds < 172800 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86400)} days`;
}

export function size(bytes) {
  const power = Math.min(Math.floor(Math.log10(bytes || 1) / 3), 3);
  return `${(bytes / 1000 ** power).toFixed(power && 1)} ${["bytes", "kB", "MB", "GB"][power]}`;
}

export function some(names) {
  const more = names.length - NAMES_SHOWN;
  return names.slice(0, NAMES_SHOWN).join(", ") + (more > 0 ? ` and ${count(more)} more` : "");
}

// What stands between backticks is set as code.
export const prose = (text) => text.split(/`([^`]+)`/).map((piece, place) => (place % 2 ? element("code", {}, piece) : piece));
