// The head of an experiment: what to serve, what is known, and what it has earned.

import { figure, h, named, show } from "./dom.js";
import { ago, change, compact, count, rewards, total } from "./format.js";

export function showSummary(decision, nowMs) {
  const { arms, lift, winner, leader } = decision;
  const impressions = total(arms, "impressions");
  const { label, value } = rewards(arms);
  const mean = impressions ? total(arms, "reward") / impressions : null;
  show(
    "summary",
    h(
      "header.title",
      {},
      h("h1", {}, named(decision.experiment)),
      h("span.tag", {}, decision.policy),
      decision.ended && h("span.tag", {}, "ended"),
      h("p", {}, `decided ${ago(decision.time_ms, nowMs)}`),
    ),
    h(
      "dl.headline",
      {},
      winner != null
        ? figure("Winner", h("span.good", {}, named(winner)), "best at 95% confidence")
        : figure("Leader", leader == null ? "–" : named(leader), "no winner yet"),
      decision.ended
        ? figure("Final arm", named(decision.best_arm), "served from now on")
        : figure("Best arm to try next", named(decision.best_arm), "most optimistic estimate"),
      figure("Impressions", compact(impressions), `over ${count(arms.length, "arm")}`),
      figure(label, value(mean), count(total(arms, "clicks"), "click")),
      Boolean(decision.holdout) && liftFigure(lift ?? {}, decision.holdout),
    ),
  );
}

function liftFigure({ estimate, lower, upper }, holdout) {
  const label = `Lift over ${compact(holdout * 100)}% holdout`;
  if (estimate == null) return figure(label, "–", "too early to say");
  const tone = lower > 0 ? "span.good" : upper < 0 ? "span.bad" : "span";
  return figure(label, h(tone, {}, change(estimate)), `${change(lower)} to ${change(upper)}`);
}

export function showNoExperiment(wanted) {
  const [title, ...advice] = wanted
    ? [["No experiment is named ", named(wanted)], "It appears here with its first decision."]
    : ["No experiments yet", "Send an impression, or declare one with ", h("code", {}, "ucb apply")];
  show("summary", h("div.card.empty", {}, h("h1", {}, title), h("p", {}, advice)));
}
