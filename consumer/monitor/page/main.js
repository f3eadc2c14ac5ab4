// Asks the worker once a second, while the tab is visible, for all that the page shows.

import { FIRST_ROWS, matching, showArms } from "./arms.js";
import { FIRST_SEGMENTS, showSegments, showWatched } from "./grids.js";
import { addressOf, showListing } from "./listing.js";
import { showDrops, showNotes } from "./notes.js";
import { showPipeline, showStatus } from "./pipeline.js";
import { showNoExperiment, showSummary } from "./summary.js";
import { assignColours, colourOf, momentAt, momentFrom, showWeights } from "./weights.js";

const POLL_MS = 1000;
const TIMEOUT_MS = 8000;
const element = (id) => document.getElementById(id);

let offset = 0;
let opened = null; // the experiment on show, and how it is being looked at
let timer = null;
let requests = 0;

/** The address names the open experiment, so that it can be shared. */
const wanted = () => new URLSearchParams(location.hash.slice(1)).get("experiment") ?? "";

async function poll() {
  clearTimeout(timer);
  if (document.hidden) return;
  const request = ++requests;
  const page = await ask({ experiment: wanted(), search: element("search").value, offset });
  if (request !== requests) return; // a later question has overtaken this one
  timer = setTimeout(poll, POLL_MS);
  if (page) showPage(page);
  else showStatus("bad", "Offline", "the worker does not answer. These are the last figures seen.");
}

async function ask(query) {
  try {
    const signal = AbortSignal.timeout(TIMEOUT_MS);
    const response = await fetch(`api/page?${new URLSearchParams(query)}`, { signal });
    return response.ok ? await response.json() : null;
  } catch {
    return null;
  }
}

function showPage({ pipeline, listing, decision, verdict, history }) {
  if (!wanted() && listing.rows.length) return location.replace(addressOf(listing.rows[0].experiment));
  const known = listing.total > 0 || !pipeline.waiting_for;
  const seen = opened?.decision.experiment === wanted();
  showPipeline(pipeline);
  if (known) {
    offset = listing.offset;
    showListing(listing, wanted());
  } else if (seen) {
    return; // the worker is starting again, and the last figures are better than none
  }
  document.title = decision ? `${decision.experiment} · ucb-stream` : "ucb-stream";
  element("charts").hidden = !decision;
  if (!decision) return showNoExperiment(wanted(), { known, seen });

  if (!seen) {
    opened = { colours: new Map(), armRows: FIRST_ROWS, segmentRows: FIRST_SEGMENTS, moment: null };
    element("arm-search").value = "";
  }
  showSummary(decision, verdict, pipeline.now_ms);
  draw({ decision, history, colours: assignColours(decision, history, opened.colours) });
}

function draw(changes) {
  const { decision, colours, armRows, segmentRows } = Object.assign(opened, changes);
  const search = element("arm-search");
  const inUse = search.value || search === document.activeElement;
  search.hidden = decision.arms.length <= FIRST_ROWS && !inUse;
  const arms = matching(decision, search.value.trim().toLowerCase());
  showArms(decision, arms, armRows, colourOf(colours));
  showNotes(decision);
  showWatched(decision, arms.slice(0, armRows), colourOf(colours));
  showSegments(decision, segmentRows, colourOf(colours));
  showDrops(decision);
  readChartAt(opened.moment);
}

function readChartAt(moment) {
  opened.moment = moment;
  showWeights(opened);
}

function turnTo(newOffset) {
  offset = newOffset;
  element("experiments").scrollTo(0, 0);
  poll();
}

element("skip").onclick = () => element("main").focus();
element("search").oninput = () => turnTo(0);
element("pager").onclick = ({ target }) => {
  if (target.dataset.offset) turnTo(Number(target.dataset.offset));
};
element("arm-search").oninput = () => draw({ armRows: FIRST_ROWS });
element("arms").onclick = ({ target }) => {
  if (target.dataset.rows) draw({ armRows: Number(target.dataset.rows) });
};
element("segments").onclick = ({ target }) => {
  if (target.dataset.rows) draw({ segmentRows: Number(target.dataset.rows) });
};
element("weights").onpointerdown = element("weights").onpointermove = ({ target, clientX }) => {
  const plot = target.closest(".plot")?.getBoundingClientRect();
  readChartAt(plot ? momentAt(opened.history, (clientX - plot.left) / plot.width) : null);
};
element("weights").onpointerleave = ({ pointerType }) => {
  if (pointerType === "mouse") readChartAt(null); // a finger leaves with every tap
};
element("weights").onkeydown = (event) => {
  const steps = { ArrowLeft: -1, ArrowDown: -1, ArrowRight: 1, ArrowUp: 1, Home: -Infinity, End: Infinity }[event.key];
  if (!steps || event.altKey || event.metaKey) return;
  event.preventDefault();
  readChartAt(momentFrom(opened.history, opened.moment, steps));
};
window.onhashchange = poll;
document.onvisibilitychange = poll;
poll();
