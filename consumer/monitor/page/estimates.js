// A figure above its interval. An early estimate alone misleads, so a ratio waits for both ends.

import { h } from "./dom.js";
import { change } from "./format.js";

const stacked = (value, interval) => [value, h("small", {}, interval)];

export function estimate({ mean, lower, upper }, { value }) {
  return mean == null ? "–" : stacked(value(mean), `${value(lower)} to ${value(upper)}`);
}

/** A gain or a lift, as [figure, interval]. It is coloured once the interval leaves out zero. */
export function ratio(measured) {
  const { estimate, lower, upper } = measured ?? {};
  const tone = lower > 0 ? "span.good" : upper < 0 ? "span.bad" : "span";
  if (![estimate, lower, upper].some((value) => value == null)) {
    return [h(tone, {}, change(estimate)), `${change(lower)} to ${change(upper)}`];
  }
  if (tone === "span") return ["–", "not known"];
  return [h(tone, {}, change(lower > 0 ? lower : upper)), lower > 0 ? "at least" : "at most"];
}

export const gain = (arm, isControl) => (isControl ? "–" : stacked(...ratio(arm.gain)));
