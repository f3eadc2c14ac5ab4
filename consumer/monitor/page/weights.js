// Weights over time as stacked bands, and the colours that arms have throughout the page.

import { ordered } from "./arms.js";
import { h, named, show, swatch } from "./dom.js";
import { clock, share } from "./format.js";

const COLOURS = Array.from({ length: 10 }, (_, i) => `var(--arm-${i})`);
const GREY = "var(--other-arms)";

/** Colours for the arms that have weighed most. One that had a colour `before` keeps it. */
export function assignColours(decision, history, before) {
  const totals = new Map(ordered(decision).map(({ arm }) => [arm, 0]));
  if (totals.size > COLOURS.length) {
    for (const [arm, weight] of history.flatMap(([, weights]) => weights)) {
      totals.set(arm, (totals.get(arm) ?? 0) + weight);
    }
  }
  const arms = [...totals.keys()].sort((a, b) => totals.get(b) - totals.get(a));
  const heaviest = arms.slice(0, COLOURS.length);
  const kept = [...before].filter(([arm]) => heaviest.includes(arm));
  const free = COLOURS.filter((colour) => !kept.some(([, taken]) => taken === colour));
  const added = heaviest.filter((arm) => !before.has(arm)).map((arm, i) => [arm, free[i]]);
  return new Map([...kept, ...added]);
}

export const colourOf = (colours) => (arm) => colours.get(arm) ?? GREY;

/** `pointer` is how far along the chart it is, from 0 to 1, or null. */
export function showWeights(history, colours, pointer) {
  if (history.length < 2) {
    return show("weights", h("p.empty", {}, "The chart starts with the next decision."));
  }
  const startMs = history[0][0];
  const spanMs = Math.max(1, history.at(-1)[0] - startMs);
  const points = history.map(([timeMs, weights]) => ({
    timeMs,
    x: (100 * (timeMs - startMs)) / spanMs,
    weights: new Map(weights),
  }));
  const distance = (point) => Math.abs(point.x - 100 * (pointer ?? 1));
  const chosen = points.reduce((best, point) => (distance(point) <= distance(best) ? point : best));

  const times = [0, 0.5, 1].map((part) => h("span", {}, clock(startMs + part * spanMs, spanMs)));
  const frame = { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img" };
  show(
    "weights",
    h("div.scale", {}, ["100%", "50%", "0%"].map((label) => h("span", {}, label))),
    h(
      "div.plot",
      {},
      h("svg", { ...frame, "aria-label": "Each arm's share of traffic" }, bands(points, colours)),
      pointer != null && h("i.cursor", { style: `left: ${chosen.x}%` }),
    ),
    h("div.times", {}, times),
    legend(chosen, colours, clock(chosen.timeMs, spanMs)),
  );
}

function bands(points, colours) {
  let tops = points.map(() => 100);
  const edge = (ys) => points.map(({ x }, i) => `${x.toFixed(2)} ${ys[i].toFixed(2)}`);
  return [...colours].map(([arm, colour]) => {
    const floors = tops;
    tops = points.map(({ weights }, i) => floors[i] - 100 * (weights.get(arm) ?? 0));
    const outline = [...edge(tops), ...edge(floors).reverse()];
    return h("path", { d: `M${outline.join("L")}Z`, style: `fill: ${colour}` });
  });
}

function legend({ weights }, colours, time) {
  const entry = (colour, label, weight) => h("li", {}, swatch(colour), label, h("b", {}, share(weight)));
  const rest = [...colours.keys()].reduce((left, arm) => left - (weights.get(arm) ?? 0), 1);
  // A point names only its heaviest arms, so one that it lacks may still have had some weight.
  const unnamed = weights.size < COLOURS.length ? 0 : null;
  return h(
    "ul.legend",
    {},
    h("li.when", {}, `At ${time}`),
    [...colours].map(([arm, colour]) => entry(colour, named(arm), weights.get(arm) ?? unnamed)),
    rest > 0.0005 && entry(GREY, h("span", {}, "other arms"), rest),
  );
}
