// A pipeline's first tab: its figures, its charts, its latest cuts and its recent problems.

import { now, pipelinePath, specPath } from "./api.js";
import { chart, SERIES } from "./chart.js";
import { h, local } from "./dom.js";
import { watch } from "./feeds.js";
import { ago, compact, count, moment, seconds } from "./format.js";
import { isLagging } from "./health.js";
import { link } from "./route.js";
import { noSequences, watchSequences } from "./sequences.js";
import { table } from "./table.js";
import { legend, timeline } from "./timeline.js";
import { card, loaded, muted, segmented, stats, time } from "./widgets.js";

/** @import {Feed} from "./feeds.js" */
/** @import {Column} from "./table.js" */
/** @import {Pipeline, Problem, Sample, Status} from "./types.js" */

const MINUTES = [1, 5, 15];
const SEQUENCES = 60;

/** @type {Column<Problem>[]} */
const PROBLEMS = [
  { title: "Since", cell: (problem) => muted(time(problem.timestamp, moment)) },
  { title: "Kind", cell: (problem) => problem.exceptionClass, kind: "minor" },
  { title: "Cause", cell: (problem) => problem.message, kind: "wide wrap" },
];

/** @param {Pipeline} pipeline */
function figures(pipeline) {
  const { lagRecords, lagSeconds, lastCommitAt, totals } = pipeline;
  return stats([
    { label: "Throughput", value: compact(pipeline.recordsPerSecond), note: "records a second" },
    {
      label: "Lag",
      value: compact(lagRecords),
      note: lagRecords === null ? "unknown" : `records, ${seconds(lagSeconds)} behind`,
      tone: isLagging(pipeline) && "warn",
    },
    { label: "Uncommitted", value: compact(pipeline.uncommittedRecords), note: "records" },
    {
      label: "Last commit",
      value: lastCommitAt ? ago(lastCommitAt) : "None",
      note: lastCommitAt ? time(lastCommitAt, moment) : "so far",
    },
    { label: "Committed", value: compact(totals.records), note: "by this supervisor" },
    { label: "Rejected", value: compact(totals.rejected), note: `and ${count(totals.dropped)} dropped` },
  ]);
}

/** @param {Pipeline} pipeline */
function charts(pipeline) {
  /** @type {Feed<Sample[]>} */
  const feed = watch(`${pipelinePath(pipeline.id)}/samples`);
  const state = local("charts", { minutes: 0 });
  const to = feed.data?.at(-1)?.at ?? now();
  const known = to - (feed.data?.[0]?.at ?? to);
  const minutes = state.minutes || (MINUTES.findLast((each) => each * 30_000 <= known) ?? 1);
  const span = { from: to - minutes * 60_000, to };
  /** @type {[number, string][]} */
  const choices = MINUTES.map((each) => [each, `${each} min`]);
  const content = loaded(feed, (all) => {
    const samples = all.filter((sample) => sample.at >= span.from);
    const panels = SERIES.map((series) =>
      h("figure", { class: series.field }, h("figcaption", {}, series.title), chart(series, samples, span)),
    );
    return h("div.charts", {}, panels);
  });
  return card("Flow", segmented("Period", choices, minutes, (choice) => (state.minutes = choice)), content);
}

/** @param {Pipeline} pipeline */
function cuts({ id }) {
  const feed = watchSequences(id, SEQUENCES);
  const content = loaded(feed, (sequences) =>
    sequences.length > 0
      ? timeline(sequences, (sequence) => (location.hash = link("pipelines", id, "sequences", String(sequence.id))))
      : noSequences(),
  );
  return card("Latest sequences", legend(feed.data ?? []), content);
}

/** @param {Pipeline} pipeline */
function problems({ id }) {
  /** @type {Feed<Status>} */
  const { data } = watch(`${specPath(id)}/status`, 10);
  const rows = data?.payload.recentErrors.toReversed() ?? [];
  /** @param {Problem} row */
  const propsOf = (row) => ({ key: row.timestamp + row.message });
  return rows.length > 0 && card("Recent problems", null, table("Recent problems", rows, PROBLEMS, propsOf, 5));
}

/** @param {Pipeline} pipeline */
export const overviewTab = (pipeline) => [figures(pipeline), charts(pipeline), cuts(pipeline), problems(pipeline)];
