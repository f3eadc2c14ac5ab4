// The table of arms: each interval as a box around its mean, on one shared axis.

import { h, named, show, swatch } from "./dom.js";
import { rewards, share, whole } from "./format.js";

export const FIRST_ROWS = 15;
const MORE_ROWS = 100;
const byName = new Intl.Collator("en", { numeric: true }).compare;

export function showArms(decision, colourOf, { search, rows }) {
  const arms = ordered(decision).filter(({ arm }) => arm.toLowerCase().includes(search));
  const shown = arms.slice(0, rows);
  const format = rewards(decision.arms);
  const axis = axisFor(shown);
  const most = Math.max(1, ...decision.arms.map((arm) => arm.impressions));
  const ticks = axis.ticks.map((tick) => h("span", { style: `left: ${axis.at(tick)}%` }, format.tick(tick)));

  const head = row("columnheader", {}, ["Arm", ticks, format.label, "Selections", "Weight"]);
  const body = shown.map((arm) =>
    row("cell", { style: `--colour: ${colourOf(arm.arm)}` }, [
      [swatch(colourOf(arm.arm)), named(arm.arm), badge(arm.arm, decision)],
      box(arm, axis, format),
      format.value(arm.mean),
      [h("i.bar", { style: `--size: ${arm.impressions / most}` }), whole(arm.impressions)],
      share(arm.weight),
    ]),
  );
  show(
    "arms",
    h("div", { role: "table", "aria-label": "Arms", style: `--steps: ${ticks.length - 1}` }, head, body),
    !arms.length && h("p.empty", {}, "No arm matches."),
    arms.length > rows &&
      h("button.more", { "data-rows": rows + MORE_ROWS }, `Show more (${whole(arms.length - rows)} left)`),
  );
}

/** A few arms keep their places. Of many, those that matter come first. */
export function ordered({ arms, leader, winner, best_arm }) {
  if (arms.length <= FIRST_ROWS) return arms.toSorted((a, b) => byName(a.arm, b.arm));
  const marked = ({ arm }) => [leader, winner, best_arm].includes(arm);
  return arms.toSorted((a, b) => marked(b) - marked(a) || b.impressions - a.impressions);
}

function row(role, attributes, cells) {
  const columns = ["name", "interval", "mean", "selections", "weight"];
  const children = cells.map((cell, i) => h(`div.${columns[i]}`, { role }, cell));
  return h("div", { role: "row", ...attributes }, children);
}

function badge(arm, { winner, leader, best_arm }) {
  if (arm === winner) return h("span.tag.good", {}, "winner");
  if (arm === leader) return h("span.tag", {}, "leader");
  return arm === best_arm && h("span.tag", {}, "next");
}

function box({ impressions, mean, lower, upper }, axis, format) {
  if (mean == null) return h("small", {}, impressions ? "no estimate yet" : "untried");
  const [from, to] = [axis.at(lower ?? -Infinity), axis.at(upper ?? Infinity)];
  const title = `${format.value(lower)} to ${format.value(upper)}`;
  const open = { "data-open-left": from < 0, "data-open-right": to > 100 };
  const style = `left: ${Math.max(from, 0)}%; right: ${100 - Math.min(to, 100)}%`;
  return [
    h("i.box", { role: "img", title, style, ...open }),
    h("i.mark", { style: `left: ${axis.at(mean)}%` }),
  ];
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
