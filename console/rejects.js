// The latest rejects, and one of them with its raw record.

import { pipelinePath } from "./api.js";
import { h, local, update } from "./dom.js";
import { watch } from "./feeds.js";
import { bytes, count, moment } from "./format.js";
import { partitionName } from "./offsets.js";
import { asHex, asText, decode, download, isText } from "./raw.js";
import { table } from "./table.js";
import { badge, card, empty, facts, iconButton, loaded, matches, muted, search, segmented, time } from "./widgets.js";

/** @import {Feed} from "./feeds.js" */
/** @import {Column} from "./table.js" */
/** @import {Pipeline, Reject} from "./types.js" */

/** @typedef {{reject: Reject, value: Uint8Array<ArrayBuffer>, form: string, forms: Record<string, string>}} Opened */

const LENGTH = 100;
/** Each call reads files in the object store. */
const SECONDS = 10;

/** @type {Column<Reject>[]} */
const COLUMNS = [
  {
    title: "Record",
    cell: (reject) => [
      h("button.name", {}, `${partitionName(reject)} @ ${reject.offset}`),
      h("div.sub", {}, time(reject.timestamp, moment)),
    ],
  },
  { title: "Error", cell: (reject) => h("div.clamp", {}, reject.error), kind: "wide wrap" },
];

/** @param {Reject} reject @returns {Opened} */
function open(reject) {
  const value = decode(reject.valueBase64 ?? "");
  return { reject, value, form: isText(value) ? "Text" : "Hex", forms: { Text: asText(value), Hex: asHex(value) } };
}

/** @param {string | null} base64 */
const inline = (base64) => (base64 === null ? muted("none") : h("code", {}, asText(decode(base64))));

/** @param {Opened} opened */
function details(opened) {
  const { reject, value, form, forms } = opened;
  const name = `${reject.topic}-${reject.partition}-${reject.offset}.bin`;
  const tools = [
    segmented("Form", Object.keys(forms).map((each) => [each, each]), form, (choice) => (opened.form = choice)),
    iconButton("flush", "Download the value", () => download(value, name), reject.valueBase64 === null),
  ];
  const raw = h("pre.raw", { class: form === "Hex" && "hex", tabindex: 0, "aria-label": "Value" }, forms[form]);
  const absence = reject.valueBase64 === null ? "The record has no value." : "The value is empty.";
  const headers = reject.headers.map((header) => h("p", {}, muted(`${header.name}: `), inline(header.valueBase64)));
  return card(
    "Raw record",
    tools,
    h("p.lead.toned.bad", {}, reject.error),
    value.length > 0 ? raw : h("p.lead.muted", {}, absence),
    facts([
      ["Partition", h("code", {}, partitionName(reject))],
      ["Offset", count(reject.offset)],
      ["Timestamp", time(reject.timestamp, moment)],
      ["Size", bytes(value.length)],
      ["Row", reject.stored ? badge("warn", "Stored without a cell") : "Not stored"],
      ["Key", inline(reject.keyBase64)],
      ["Headers", headers.length > 0 ? headers : muted("none")],
    ]),
  );
}

/** @param {Reject[]} rejects Newest first. @param {Reject} newest */
function browser(rejects, newest) {
  const state = local("rejects", { query: "", opened: /** @type {Opened | null} */ (null) });
  // The newest at the first look. It stays open when newer ones come.
  const opened = (state.opened ??= open(newest));
  const found = rejects.filter((reject) => matches(state.query, reject.error, partitionName(reject)));
  /** @param {Reject} reject */
  const propsOf = (reject) => ({
    key: reject.id,
    class: reject.id === opened.reject.id ? "choice chosen" : "choice",
    onclick: update(() => {
      state.opened = open(reject);
      document.querySelector(".split > :last-child")?.scrollIntoView({ block: "nearest" });
    }),
  });
  const list =
    found.length > 0
      ? table("Rejects", found, COLUMNS, propsOf, 10)
      : empty("search", "No reject matches", `The filter looks at the errors and partitions of the last ${LENGTH}.`);
  return h("div.split", {}, card("Latest rejects", search("Filter", state), list), details(opened));
}

/** @param {Pipeline} pipeline */
export function rejectsTab({ id }) {
  /** @type {Feed<Reject[]>} */
  const feed = watch(`${pipelinePath(id)}/rejects?newest=${LENGTH}`, SECONDS);
  return loaded(feed, (rejects) => {
    const newest = rejects.at(-1);
    if (newest) return browser(rejects.toReversed(), newest);
    const text = "A record that cannot be read shows here once its sequence is published.";
    return h("div.card", {}, empty("good", "No rejects", text));
  });
}
