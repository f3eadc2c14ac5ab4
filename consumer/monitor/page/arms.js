// The table of arms: each interval as a box around its mean, on one shared axis.

import { h, named, show, swatch } from "./dom.js";
import { estimate, gain } from "./estimates.js";
import { counted, rewards, share, whole } from "./format.js";

export const FIRST_ROWS = 15;
const MORE_ROWS = 100;
const byName = new Intl.Collator("en", { numeric: true }).compare;

/** A few arms keep their places. Of many, those that matter come first. */
export function ordered({ arms, leader, control }) {
  if (arms.length <= FIRST_ROWS) return arms.toSorted((a, b) => byName(a.arm, b.arm));
  const marked = ({ arm }) => arm === leader || arm === control;
  const percent = ({ weight }) => Math.round(100 * weight); // finer, and rows would never rest
  return arms.toSorted(
    (a, b) => marked(b) - marked(a) || percent(b) - percent(a) || b.impressions - a.impressions,
  );
}

/** The arms whose names hold the text, in lower case. An exact name comes first. */
export function matching(decision, text) {
  const exact = ({ arm }) => arm.toLowerCase() === text;
  const found = ordered(decision).filter(({ arm }) => arm.toLowerCase().includes(text));
  return found.sort((a, b) => exact(b) - exact(a));
}

export function showArms(decision, arms, rows, colourOf) {
  const shown = arms.slice(0, rows);
  const format = rewards(decision.arms, decision.goal);
  const axis = axisFor(shown);
  const ticks = axis.ticks.map((tick) => h("span", { style: `left: ${axis.at(tick)}%` }, format.tick(tick)));
  const columns = [
    ["name", "Arm", (arm) => [swatch(colourOf(arm.arm)), h("span", {}, named(arm.arm), tags(arm, decision))]],
    ["interval", ticks, (arm) => box(arm, axis)],
    ["mean", format.label, (arm) => estimate(arm, format)],
    decision.control != null && ["gain", "Gain over control", (arm) => gain(arm, arm.arm === decision.control)],
    ["impressions", counted(decision).label, (arm) => whole(arm.impressions)],
    ["clicks", counted(decision).rewarded, (arm) => whole(arm.clicks)],
    ["weight", "Weight", (arm) => share(arm.weight)],
  ].filter(Boolean);

  const head = columns.map(([kind, label]) => h(`div.${kind}`, { role: "columnheader" }, label));
  const cells = (arm) =>
    columns.map(([kind, label, content]) =>
      h(`div.${kind}`, { role: "cell", "data-label": kind !== "interval" && label }, content(arm)),
    );
  show(
    "arms",
    h(
      "div",
      { role: "table", "aria-label": "Arms", style: `--steps: ${ticks.length - 1}; --figures: ${columns.length - 2}` },
      h("div", { role: "row" }, head),
      shown.map((arm) => h("div", { role: "row", style: `--colour: ${colourOf(arm.arm)}` }, cells(arm))),
    ),
    !arms.length && h("p.empty", {}, "No arm matches."),
    arms.length > rows &&
      h("button.more", { "data-rows": rows + MORE_ROWS }, `Show more arms (${whole(arms.length - rows)} left)`),
  );
}

function tags({ arm, state }, { winner, leader, best_arm, control, ended }) {
  const standing = arm === winner ? "winner" : !ended && (arm === leader ? "leader" : arm === best_arm && "next");
  const words = [ended && arm === best_arm && "final", standing, arm === control && "control", state];
  const tone = (word) => (word === "winner" ? ".good" : word === state ? ".warn" : "");
  return words.filter(Boolean).map((word) => h(`span.tag${tone(word)}`, {}, word));
}

function box({ impressions, mean, lower, upper }, axis) {
  if (mean == null) return h("small", {}, impressions ? "no estimate yet" : "untried");
  const [from, to] = [axis.at(lower ?? -Infinity), axis.at(upper ?? Infinity)];
  const open = { "data-open-left": from < 0, "data-open-right": to > 100 };
  const style = `left: ${Math.max(from, 0)}%; right: ${100 - Math.min(to, 100)}%`;
  return [h("i.box", { style, ...open }), h("i.mark", { style: `left: ${axis.at(mean)}%` })];
}

/** Round ticks that hold every mean. A barely tried arm's huge interval runs off the end. */
function axisFor(arms) {
  const tried = arms.filter((arm) => arm.mean != null);
  const means = tried.map((arm) => arm.mean);
  const reach = Math.max(0, ...means.map(Math.abs)) || Infinity;
  const ends = tried.flatMap(({ mean, lower, upper }) => [mean, lower ?? mean, upper ?? mean]);
  let low = Math.max(Math.min(...ends), Math.min(...means) - reach / 2);
  let high = Math.min(Math.max(...ends), Math.max(...means) + reach / 2);
  if (means.every((mean) => mean >= 0)) low = Math.max(low, 0);
  if (!(high > low)) [low, high] = [Math.min(0, ...means), Math.max(1, ...means)];

  const decade = 10 ** Math.floor(Math.log10((high - low) / 5));
  const step = [1, 2, 5, 10].map((n) => n * decade).find((size) => (high - low) / size <= 6);
  const [first, last] = [Math.floor(low / step), Math.ceil(high / step)];
  return {
    ticks: Array.from({ length: last - first + 1 }, (_, i) => (first + i) * step),
    at: (value) => (100 * (value / step - first)) / (last - first),
  };
}
