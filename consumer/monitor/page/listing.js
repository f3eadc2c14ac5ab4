// The searchable list of experiments. The worker filters and pages it.

import { h, named, show } from "./dom.js";
import { count, whole } from "./format.js";

export const addressOf = (experiment) => `#${new URLSearchParams({ experiment })}`;

export function showListing({ total, matching, offset, page_rows, rows }, opened) {
  const none = total > 0 && matching === 0 && h("p.empty", {}, "No name matches.");
  show("experiments", rows.map((row) => link(row, opened)), none);

  const turn = (label, sign, to) => {
    const past = to < 0 || to >= matching; // a button that is `disabled` would lose the focus
    return h("button", { "data-offset": !past && to, "aria-label": label, "aria-disabled": past }, sign);
  };
  if (matching <= page_rows) return show("pager", count(matching, "experiment"));
  show(
    "pager",
    `${whole(offset + 1)}–${whole(offset + rows.length)} of ${whole(matching)}`,
    turn("Previous page", "‹", offset - page_rows),
    turn("Next page", "›", offset + page_rows),
  );
}

function link(row, opened) {
  return h(
    "a",
    { href: addressOf(row.experiment), "aria-current": row.experiment === opened, "data-key": row.experiment },
    named(row.experiment),
    row.ended ? h("span.tag", {}, "ended") : row.winner != null && h("span.tag.good", {}, "winner"),
    h("small", {}, `${count(row.arms, "arm")} · ${count(row.impressions, row.per)}`),
    h("span.split", {}, row.top_weights.map((weight) => h("i", { style: `width: ${weight * 100}%` }))),
  );
}
