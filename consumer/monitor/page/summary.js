// The head of an experiment: the answer in words, and the figures that it rests on.

import { figure, h, named, show } from "./dom.js";
import { ratio } from "./estimates.js";
import { ago, compact, count, counted, rewards, total, whole } from "./format.js";

export function showSummary(decision, verdict, nowMs) {
  const { arms, goal, holdout, lift } = decision;
  const impressions = total(arms, "impressions");
  const { label, value } = rewards(arms, goal);
  const mean = impressions ? total(arms, "reward") / impressions : null;
  const against = holdout ? `the ${compact(holdout * 100)}% holdout` : "the holdout";
  show(
    "summary",
    h(
      "header.title",
      {},
      h("h1", {}, named(decision.experiment)),
      h("span.tag", {}, decision.policy),
      goal != null && h("span.tag", {}, "goal: ", named(goal)),
      decision.ended && h("span.tag", {}, "ended"),
      h("p", {}, `decided ${ago(decision.time_ms, nowMs)}`),
    ),
    h("p.verdict.card", { "data-won": decision.winner != null }, verdict),
    h(
      "dl.headline",
      {},
      front(decision),
      figure(counted(decision).label, whole(impressions), `over ${count(arms.length, "arm")}`),
      figure(label, value(mean), `${whole(total(arms, "clicks"))} ${counted(decision).rewarded.toLowerCase()}`),
      Boolean(holdout || lift) && figure(`Lift over ${against}`, ...ratio(lift)),
    ),
  );
}

function front({ ended, best_arm, winner, leader }) {
  if (ended) return figure("Final arm", named(best_arm), "served from now on");
  if (winner != null) return figure("Winner", h("span.good", {}, named(winner)), "best at 95% confidence");
  return figure("Leader", leader == null ? "–" : named(leader), "no winner yet");
}

/** `known` is whether the worker has read the decisions, and `seen` whether this one was on show. */
export function showNoExperiment(wanted, { known, seen }) {
  const [title, ...advice] = absence(wanted, known, seen);
  show("summary", h("div.card.empty", {}, h("h1", {}, title), h("p", {}, advice)));
}

function absence(wanted, known, seen) {
  if (!known) return ["Waiting for the worker", "Experiments appear once it has read them from Kafka."];
  if (seen) return [[named(wanted), " was deleted"], "Its counts and its decision are gone."];
  if (wanted) return [["No experiment is named ", named(wanted)], "It was deleted, or has never had a decision."];
  return ["No experiments yet", "Send an impression, or declare one with ", h("code", {}, "ucb apply")];
}
