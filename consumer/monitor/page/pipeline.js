// The health of the worker that serves this page.

import { figure, h, show } from "./dom.js";
import { ago, count, whole } from "./format.js";

const RATE_WINDOW_MS = 5000;
let readings = [];

export function showPipeline(pipeline) {
  const { problem, waiting_for, outage, dropped, evicted } = pipeline;
  if (problem) showStatus("bad", "Unhealthy", problem);
  else if (waiting_for) showStatus("warn", "Not ready", waiting_for);
  else if (outage) showStatus("bad", "No Kafka", `${outage}. These are the last figures read.`);
  else showStatus("good", "Live");

  const drops = Object.entries(dropped).sort(([a], [b]) => a.localeCompare(b));
  const restoring = pipeline.restore_remaining;
  show(
    "pipeline",
    h(
      "dl",
      {},
      figure("Events a second", whole(readRate(pipeline)), `${whole(pipeline.records_read)} read`),
      figure("Lag", whole(pipeline.lag), "records to read"),
      figure("Stream time", ago(pipeline.stream_time_ms, pipeline.now_ms), "of the slowest shard"),
      figure("Pending ids", whole(pipeline.pending), `${whole(evicted)} evicted`),
      figure("Shards", whole(pipeline.shards), `${count(restoring, "record")} to restore`),
    ),
    drops.length > 0 &&
      h(
        "p.drops",
        {},
        "Dropped",
        drops.map(([reason, n]) => h("span.tag", {}, `${reason} `, h("b", {}, whole(n)))),
      ),
    pipeline.trim_denied && h("p.notice.warn", {}, "The broker refuses to trim the journal, so it grows."),
  );
}

export function showStatus(tone, word, explanation) {
  document.body.classList.toggle("stale", tone !== "good");
  show("status", h(`span.tag.${tone}`, {}, word));
  show("notice", explanation && h(`p.notice.${tone}`, {}, `${word}: ${explanation}`));
}

function readRate({ now_ms, records_read }) {
  const recent = ([timeMs, read]) => timeMs > now_ms - RATE_WINDOW_MS && read <= records_read;
  readings = [...readings.filter(recent), [now_ms, records_read]];
  const [thenMs, readThen] = readings[0];
  return now_ms - thenMs < 500 ? null : Math.round((1000 * (records_read - readThen)) / (now_ms - thenMs));
}
