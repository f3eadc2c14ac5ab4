// What a reader of the table of arms would otherwise wonder about.

import { h, named, show } from "./dom.js";
import { counted, rewards, share, whole } from "./format.js";

const DROPS = {
  evicted: "ids let go at max_pending, so their rewards may be missing",
  capped: "outlying rewards, capped in estimates and whole in totals",
  switched_arm: "units shown a second arm; pass the previous arm when choosing",
  too_many_segments: "impressions counted in a coarser segment; take an attribute with very many values out of segment_by",
  too_many_cells: "impressions counted with no attributes, since the shard is full",
};

export function showNotes(decision) {
  const notes = [overtaken(decision), heldOut(decision)].filter(Boolean);
  show("notes", notes.map((note) => h("p", {}, note)));
}

function overtaken({ arms, leader, segments, ended, goal }) {
  const leading = arms.find(({ arm }) => arm === leader);
  const rivals = arms.filter(({ mean, state }) => mean != null && !state && mean > leading?.mean);
  if (ended || !rivals.length) return null;
  const highest = rivals.reduce((a, b) => (b.mean > a.mean ? b : a));
  return [
    h("q", {}, named(highest.arm)),
    ` has the highest ${rewards(arms, goal).label.toLowerCase()} over all time, but `,
    h("q", {}, named(leader)),
    " is estimated to be best now. The estimate allows for luck in small samples, for rewards still on their way",
    segments ? ", for rates that change, and for the segments that each arm was shown to." : ", and for rates that change.",
  ];
}

function heldOut(decision) {
  const { arms, holdout, holdout_arms, ended } = decision;
  if (ended || !holdout) return null;
  const each = holdout / (holdout_arms ?? arms).length;
  return (
    `Weights share out the ${counted(decision).noun}s outside the holdout. The holdout is served evenly, ` +
    `so an arm in play gets ${share(each)} of all traffic even at a weight of 0%.`
  );
}

export function showDrops({ dropped }) {
  const drops = Object.entries(dropped ?? {}).sort(([, a], [, b]) => b - a);
  document.getElementById("drops-card").hidden = !drops.length;
  show(
    "drops",
    drops.map(([reason, n]) =>
      h("li", {}, h("b", {}, whole(n)), " ", h("code", {}, reason), Object.hasOwn(DROPS, reason) && `: ${DROPS[reason]}`),
    ),
  );
}
