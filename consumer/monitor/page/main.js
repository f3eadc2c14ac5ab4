// Asks the worker once a second, while the tab is visible, for all that the page shows.

import { FIRST_ROWS, showArms } from "./arms.js";
import { addressOf, showListing } from "./listing.js";
import { showPipeline, showStatus } from "./pipeline.js";
import { showNoExperiment, showSummary } from "./summary.js";
import { assignColours, colourOf, showWeights } from "./weights.js";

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
  document.body.classList.toggle("stale", !page);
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

function showPage({ pipeline, listing, decision, history }) {
  if (!wanted() && listing.rows.length) return location.replace(addressOf(listing.rows[0].experiment));
  offset = listing.offset;
  showListing(listing, wanted());
  showPipeline(pipeline);
  document.title = decision ? `${decision.experiment} · ucb-stream` : "ucb-stream";
  element("charts").hidden = !decision;
  if (!decision) return showNoExperiment(wanted());

  if (opened?.decision.experiment !== decision.experiment) {
    opened = { colours: new Map(), rows: FIRST_ROWS, pointer: null };
    element("arm-search").value = "";
  }
  const colours = assignColours(decision, history, opened.colours);
  opened = { ...opened, decision, history, colours };
  element("arm-search").hidden = decision.arms.length <= FIRST_ROWS;
  showSummary(decision, pipeline.now_ms);
  drawArms(opened.rows);
  drawWeights(opened.pointer);
}

function drawArms(rows) {
  opened.rows = rows;
  const search = element("arm-search").value.trim().toLowerCase();
  showArms(opened.decision, colourOf(opened.colours), { search, rows });
}

function drawWeights(pointer) {
  opened.pointer = pointer;
  showWeights(opened.history, opened.colours, pointer);
}

function turnTo(newOffset) {
  offset = newOffset;
  element("experiments").scrollTo(0, 0);
  poll();
}

element("search").oninput = () => turnTo(0);
element("pager").onclick = ({ target }) => {
  if (target.dataset.offset) turnTo(Number(target.dataset.offset));
};
element("arm-search").oninput = () => drawArms(FIRST_ROWS);
element("arms").onclick = ({ target }) => {
  if (target.dataset.rows) drawArms(Number(target.dataset.rows));
};
element("weights").onpointermove = ({ target, clientX }) => {
  const plot = target.closest(".plot")?.getBoundingClientRect();
  drawWeights(plot ? (clientX - plot.left) / plot.width : null);
};
element("weights").onpointerleave = () => drawWeights(null);
window.onhashchange = poll;
document.onvisibilitychange = poll;
poll();
