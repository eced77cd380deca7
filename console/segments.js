// The table that a pipeline writes: its size, its newest files and its columns.

import { dataSourcePath } from "./api.js";
import { h } from "./dom.js";
import { watch } from "./feeds.js";
import { ago, bytes, compact, count, moment, plural, UNKNOWN } from "./format.js";
import { amounts, table } from "./table.js";
import { card, empty, loaded, muted, stats, time } from "./widgets.js";

/** @import {Feed} from "./feeds.js" */
/** @import {Column} from "./table.js" */
/** @import {Column as Field, DataSource, Pipeline, Segment} from "./types.js" */

const LENGTH = 200;

/** @param {Segment} segment */
function interval({ interval: text }) {
  const [start, end] = (text ?? "").split("/").map((at) => at.replace("T", " ").replace(/(:00)?\.000Z$/, ""));
  return start && end ? [start, muted(" → ", end)] : UNKNOWN;
}

/** @type {Column<Segment>[]} */
const SEGMENTS = [
  { title: "Interval (UTC)", cell: interval, order: (segment) => segment.interval ?? "", kind: "folds" },
  { title: "File", cell: ({ uri }) => h("code", { title: uri }, uri.split("/").at(-1)), kind: "wide minor" },
  amounts("Rows", (segment) => segment.rows),
  amounts("Size", (segment) => segment.bytes, bytes),
  amounts("Rewrites", (segment) => segment.rewrites, count, "minor"),
];

/** @type {Column<Field>[]} */
const FIELDS = [
  { title: "Name", cell: (field) => h("code", {}, field.name), order: (field) => field.name },
  { title: "Type", cell: (field) => field.type, order: (field) => field.type },
  { title: "Input field", cell: (field) => muted(field.field), kind: "wide" },
];

/** @param {DataSource | undefined} source */
function figures(source) {
  const { rows, files, bytes: size, snapshots } = source?.table ?? {};
  const watermark = source?.watermark;
  return stats([
    { label: "Rows", value: compact(rows), note: "in the Iceberg table" },
    { label: "Files", value: count(files), note: typeof snapshots === "number" && plural(snapshots, "snapshot") },
    { label: "Size", value: bytes(size), note: size && rows ? `${bytes(size / rows)} a row` : null },
    { label: "Watermark", value: watermark ? ago(watermark) : UNKNOWN, note: watermark && time(watermark, moment) },
  ]);
}

/** @param {Pipeline} pipeline */
export function segmentsTab({ dataSource }) {
  const path = dataSourcePath(dataSource);
  /** @type {Feed<DataSource>} */
  const source = watch(path, 5);
  /** @type {Feed<Segment[]>} */
  const segments = watch(`${path}/segments?newest=${LENGTH}`, 5);
  /** @type {Feed<Field[]>} */
  const fields = watch(`${path}/columns`, 15);
  const files = loaded(segments, (rows) =>
    rows.length > 0
      ? table("Segments", rows.toReversed(), SEGMENTS, (row) => ({ key: row.id }), 10)
      : empty("file", "No segments yet", "Files show here when a sequence is published. A flush does that now."),
  );
  const columns = loaded(fields, (rows) =>
    rows.length > 0
      ? table("Columns", rows, FIELDS, (row) => ({ key: row.id }), 10)
      : empty("file", "No columns yet", "Discovered columns come with the first records."),
  );
  const extent = segments.data?.length === LENGTH ? `The newest ${LENGTH}` : "Newest first";
  return [figures(source.data), card("Segments", muted(extent), files), card("Columns", null, columns)];
}
