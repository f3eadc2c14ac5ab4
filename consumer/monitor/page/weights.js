// Weights over time as stacked bands, and the colours that arms have throughout the page.
//
// The history is a list of steps, each of which holds from its `start_ms` until the next. The last
// is the newest decision. A `moment` is a time that the reader has picked, or null for now.

import { ordered } from "./arms.js";
import { h, named, show, swatch } from "./dom.js";
import { clock, share } from "./format.js";

const COLOURS = Array.from({ length: 10 }, (_, i) => `var(--arm-${i})`);
const GREY = "var(--other-arms)";
const PAST_WIDTH = 0.97; // the rest is for the newest decision, which has not lasted any time yet

/** Colours for the arms that have weighed most. One that had a colour `before` keeps it. */
export function assignColours(decision, history, before) {
  const totals = new Map(ordered(decision).map(({ arm }) => [arm, 0]));
  if (totals.size > COLOURS.length) {
    for (const [arm, weight] of history.flatMap((step) => step.weights)) {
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

const lengthMs = (history) => Math.max(1, history.at(-1).start_ms - history[0].start_ms) / PAST_WIDTH;

function placeOf(history, moment) {
  return Math.max(0, history.findLastIndex((step) => step.start_ms <= (moment ?? Infinity)));
}

/** `part` is how far along the chart, from 0 to 1. */
export function momentAt(history, part) {
  return part < PAST_WIDTH ? history[0].start_ms + part * lengthMs(history) : null;
}

export function momentFrom(history, moment, steps) {
  const place = Math.max(0, placeOf(history, moment) + steps);
  return place < history.length - 1 ? history[place].start_ms : null;
}

export function showWeights({ decision, history, colours, moment }) {
  if (history.length < 2) {
    const why = decision.ended ? "This worker saw none before the end." : "The chart starts with the next decision.";
    return show("weights", h("p.empty", {}, why));
  }
  const [startMs, spanMs] = [history[0].start_ms, lengthMs(history)];
  const edges = [...history.map((step) => (100 * (step.start_ms - startMs)) / spanMs), 100];
  const place = placeOf(history, moment);
  const { when, entries } = reading(decision, history, place, colours);

  const slider = {
    role: "slider",
    tabindex: 0,
    "aria-label": "Time in the chart of weights",
    "aria-valuemin": 0,
    "aria-valuemax": history.length - 1,
    "aria-valuenow": place,
    "aria-valuetext": `${when}: ${entries.map(([, name, weight]) => `${name} ${share(weight)}`).join(", ")}`,
  };
  const frame = { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": true };
  const times = [clock(startMs, spanMs), clock(startMs + spanMs / 2, spanMs), "now"];
  show(
    "weights",
    h("div.scale", {}, ["100%", "50%", "0%"].map((label) => h("span", {}, label))),
    h(
      "div.plot",
      slider,
      h("svg", frame, bands(history, edges, colours)),
      moment != null && h("i.cursor", { style: `left: ${edges[place]}%; right: ${100 - edges[place + 1]}%` }),
    ),
    h("div.times", {}, times.map((time) => h("span", {}, time))),
    h(
      "ul.legend",
      {},
      h("li.when", {}, when),
      entries.map(([colour, name, weight]) => h("li", {}, swatch(colour), named(name), h("b", {}, share(weight)))),
    ),
  );
}

function bands(history, edges, colours) {
  const weights = history.map((step) => new Map(step.weights));
  const corner = (x, y) => `${x.toFixed(2)} ${y.toFixed(2)}`;
  const stairs = (ys) => ys.flatMap((y, i) => [corner(edges[i], y), corner(edges[i + 1], y)]);
  let tops = history.map(() => 100);
  return [...colours].map(([arm, colour]) => {
    const floors = tops;
    tops = floors.map((floor, i) => floor - 100 * (weights[i].get(arm) ?? 0));
    const outline = [...stairs(tops), ...stairs(floors).reverse()];
    return h("path", { d: `M${outline.join("L")}Z`, style: `fill: ${colour}` });
  });
}

/** What the legend says of one step: when it was, and each arm's [colour, name, weight]. */
function reading(decision, history, place, colours) {
  const { start_ms, end_ms, samples, weights: kept } = history[place];
  const [from, to] = [start_ms, end_ms].map((timeMs) => clock(timeMs, lengthMs(history)));
  const now = place === history.length - 1;
  const weights = new Map(now ? decision.arms.map(({ arm, weight }) => [arm, weight]) : kept);
  // A step names only its heaviest arms, so one that it lacks may still have had some weight.
  const unnamed = weights.size < COLOURS.length ? 0 : null;
  const entries = [...colours].map(([arm, colour]) => [colour, arm, weights.get(arm) ?? unnamed]);
  const rest = entries.reduce((left, [, , weight]) => left - weight, 1);
  if (rest > 0.0005) entries.push([GREY, "other arms", rest]);
  return { when: now ? "Now" : samples > 1 ? `Average, ${from} to ${to}` : `At ${from}`, entries };
}
