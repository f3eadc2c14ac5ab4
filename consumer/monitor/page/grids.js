// The two grids under the table of arms: watched goals by arm, and arms by segment.

import { h, named, show, swatch } from "./dom.js";
import { estimate, gain } from "./estimates.js";
import { count, counted, rewards, share, whole } from "./format.js";

export const FIRST_SEGMENTS = 12;
const MOST_COLUMNS = 8;

function grid(label, headings, rows) {
  const head = h("tr", {}, headings.map((heading) => h("th", { scope: "col" }, heading)));
  const body = rows.map(([name, ...cells]) => h("tr", {}, h("th", { scope: "row" }, name), cells));
  const table = h("table", {}, h("thead", {}, head), h("tbody", {}, body));
  return h("div.scrolling", { role: "region", tabindex: 0, "aria-label": label }, table);
}

const armName = (arm, colourOf) => [swatch(colourOf(arm)), " ", named(arm)];

/** Has a row for each of the arms `shown` in the table above. */
export function showWatched({ arms, watched, control }, shown, colourOf) {
  const goals = Object.entries(watched ?? {}).map(([name, results]) => [name, results, rewards(results, name)]);
  document.getElementById("watched-card").hidden = !goals.length;
  if (!goals.length) return show("watched");
  const compared = control != null;
  const headings = goals.flatMap(([name, , { label }]) => [
    [named(name), h("small", {}, label.toLowerCase())],
    ...(compared ? [[named(name), h("small", {}, "gain over control")]] : []),
  ]);
  const row = (each) => [
    armName(each.arm, colourOf),
    ...goals.flatMap(([, results, format]) => {
      const result = results[arms.indexOf(each)];
      return [h("td", {}, estimate(result, format)), compared && h("td", {}, gain(result, each.arm === control))];
    }),
  ];
  show("watched", grid("Watched goals by arm", ["Arm", ...headings], shown.map(row)));
}

export function showSegments(decision, rows, colourOf) {
  const { arms, ended } = decision;
  const size = ({ impressions }) => impressions.reduce((sum, n) => sum + n, 0);
  const segments = (decision.segments ?? []).toSorted((a, b) => size(b) - size(a));
  document.getElementById("segments-card").hidden = !segments.length;
  if (!segments.length) return show("segments");
  const shown = segments.slice(0, rows);
  const places = heaviestPlaces(arms, shown);
  const { value } = rewards(arms);

  // An ended experiment serves one arm to all, so its segments have results but no weights.
  const cell = ({ impressions, reward, weights }, place) => {
    const result = impressions[place] ? `${value(reward[place] / impressions[place])} of ${whole(impressions[place])}` : "untried";
    if (ended) return h("td", {}, result);
    const style = `--colour: ${colourOf(arms[place].arm)}; --weight: ${weights[place]}`;
    return h("td.heat", { style }, share(weights[place]), h("small", {}, result));
  };
  const row = (segment) => [
    [attributes(segment.context), h("small", {}, count(size(segment), counted(decision).noun))].flat(),
    h("td.text", {}, named(arms[segment.weights.indexOf(Math.max(...segment.weights))].arm)),
    ...places.map((place) => cell(segment, place)),
  ];
  const headings = ["Segment", "Favours", ...places.map((place) => armName(arms[place].arm, colourOf))];
  const hidden = segments.length - shown.length;
  show(
    "segments",
    grid("Arms by segment", headings, shown.map(row)),
    places.length < arms.length && h("p.note", {}, `These are the ${places.length} heaviest of ${count(arms.length, "arm")}.`),
    hidden > 0 && h("button.more", { "data-rows": segments.length }, `Show all segments (${whole(hidden)} left)`),
  );
}

function heaviestPlaces(arms, segments) {
  const weights = arms.map((_, place) => segments.reduce((sum, segment) => sum + segment.weights[place], 0));
  const heaviest = [...arms.keys()].sort((a, b) => weights[b] - weights[a]).slice(0, MOST_COLUMNS);
  return heaviest.sort((a, b) => a - b);
}

function attributes(context) {
  const pairs = Object.entries(context);
  if (!pairs.length) return ["everyone else"];
  return pairs.map(([key, value]) => h("div", {}, h("span.note", {}, named(key), " "), named(value)));
}
