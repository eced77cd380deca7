// Editing a spec, previewing it with the sampler, and submitting it.

import { asFailure, call, SAMPLER, specPath, SPECS } from "./api.js";
import { codeField } from "./code.js";
import { h, redraw } from "./dom.js";
import { refresh, watch, watchPipelines } from "./feeds.js";
import { parseExactly, pretty } from "./json.js";
import { previewTable } from "./preview.js";
import { link } from "./route.js";
import { readOnly } from "./session.js";
import { toast } from "./toasts.js";
import { badge, button, card, empty, heading, loaded, muted, notice, skeleton } from "./widgets.js";

/** @import {Pipeline, Preview} from "./types.js" */

/**
 * @typedef {object} Draft
 * @property {string} stored The supervisor's spec when the editing began.
 * @property {string} base The text when the editing began, or when it was last submitted.
 * @property {string} text
 * @property {boolean} [isSubmitting]
 * @property {{text: string, error: string}} [refusal] Why the supervisor did not take a text.
 * @property {string} [created] The id of a new pipeline, which is opened once the list has it.
 * @property {{text: string, preview?: Preview, error?: string}} [sample] Has neither while it is being taken.
 */

const SAMPLE = { numRows: 50, timeoutMs: 5000 };

const TEMPLATE = pretty({
  type: "kafka",
  spec: {
    dataSchema: {
      dataSource: "events",
      timestampSpec: { column: "time", format: "auto" },
      dimensionsSpec: { useSchemaDiscovery: true },
      granularitySpec: { segmentGranularity: "hour", rollup: false },
    },
    ioConfig: {
      topic: "events",
      inputFormat: { type: "json" },
      consumerProperties: { "bootstrap.servers": "localhost:9092" },
      useEarliestOffset: true,
    },
  },
});

/** By pipeline, with "" for a new one. Only in memory, since they may hold secrets. @type {Map<string, Draft>} */
const drafts = new Map();

addEventListener("beforeunload", (event) => {
  if ([...drafts.values()].some((draft) => draft.text !== draft.base)) event.preventDefault();
});

/** @param {string} reply @returns {string} The spec in one of the two layouts that the API gives. */
function inOneLayout(reply) {
  const spec = parseExactly(reply);
  for (const part of Object.keys(spec.spec ?? {})) delete spec[part];
  if (spec.context === null) delete spec.context;
  return pretty(spec);
}

/** @param {string} text @returns {{id?: unknown, isMirror?: boolean, fault?: string}} */
function inspect(text) {
  try {
    const spec = JSON.parse(text);
    return { id: spec?.id ?? (spec?.spec ?? spec)?.dataSchema?.dataSource, isMirror: spec?.type === "mirror" };
  } catch (error) {
    return { fault: error instanceof Error ? error.message : String(error) };
  }
}

/** @param {Draft} draft */
async function takeSample(draft) {
  const { text } = draft;
  Object.assign(draft, { sample: { text }, refusal: undefined });
  const body = `{"type": "kafka", "samplerConfig": ${JSON.stringify(SAMPLE)}, "spec": ${text}}`;
  try {
    draft.sample = { text, preview: parseExactly(await call(SAMPLER, { method: "POST", body, seconds: 30 })) };
  } catch (error) {
    draft.sample = { text, error: asFailure(error).message };
  }
  redraw();
}

/** @param {Draft} draft @param {string} key */
async function submit(draft, key) {
  const { text } = draft;
  Object.assign(draft, { isSubmitting: true, refusal: undefined });
  try {
    /** @type {{id: string, warnings: string[]}} */
    const { id, warnings } = JSON.parse(await call(SPECS, { method: "POST", body: text, seconds: 30 }));
    if (warnings.length > 0) toast("warn", `Submitted ${id}, with warnings`, warnings.join("\n"));
    else toast("good", `Submitted ${id}`, "The spec applies from the next sequence.");
    Object.assign(draft, { base: text, created: id === key ? undefined : id });
    refresh();
  } catch (error) {
    draft.refusal = { text, error: asFailure(error).message };
  }
  draft.isSubmitting = false;
  redraw();
}

/** @param {Draft} draft @param {string | false} obstacle */
function previewCard(draft, obstacle) {
  const { sample } = draft;
  const isBusy = Boolean(sample && !sample.preview && !sample.error);
  const tools = [
    sample && sample.text !== draft.text && badge("warn", "Of an earlier text"),
    button("Preview", () => takeSample(draft), { symbol: "eye", isBusy, obstacle }),
  ];
  const invitation = obstacle || "The sampler reads the topic and shows the rows of this spec. Nothing is stored.";
  return card(
    "Sampler",
    tools,
    !sample && empty("eye", "No preview yet", invitation),
    isBusy && skeleton(),
    sample?.error && notice("bad", "The sampler has failed", sample.error),
    sample?.preview && previewTable(sample.preview),
  );
}

/** @param {string} key @param {string} stored */
function editor(key, stored) {
  const draft = drafts.get(key) ?? { stored, base: stored, text: stored };
  drafts.set(key, draft);
  const exists = (/** @type {unknown} */ id) => watchPipelines().data?.some((pipeline) => pipeline.id === id);
  if (draft.created && exists(draft.created)) {
    drafts.delete(key);
    location.hash = link("pipelines", draft.created);
  }
  const discard = () => Object.assign(draft, { stored, base: stored, text: stored, refusal: undefined });
  const isEdited = draft.text !== draft.base;
  if (!isEdited && draft.stored !== stored) discard();

  const { id, isMirror, fault } = inspect(draft.text);
  const obstacle = readOnly() || (fault !== undefined && "The text is not valid JSON");
  const tools = [
    isEdited && button("Discard", discard),
    button("Format", () => (draft.text = pretty(parseExactly(draft.text))), { obstacle }),
    button("Submit", () => submit(draft, key), { isPrimary: true, isBusy: draft.isSubmitting, obstacle }),
  ];
  const isOther = typeof id === "string" && id !== key && !draft.created;
  const state = fault ? h("span.toned.bad", {}, fault) : muted("Valid JSON. A masked secret keeps its value.");
  const form = card(
    "Spec",
    tools,
    codeField("Spec as JSON", draft.text, (text) => (draft.text = text), Boolean(readOnly())),
    h("p.status", { role: "status" }, state),
  );
  const refused = draft.refusal?.text === draft.text ? "The spec was refused" : "An earlier text was refused";
  return [
    draft.refusal && notice("bad", refused, draft.refusal.error),
    draft.stored !== stored && notice("warn", "The stored spec has changed", "Submitting yours replaces it."),
    isOther && exists(id) && notice("warn", `The pipeline ${id} exists`, "Submitting this replaces its spec."),
    isOther && key && !exists(id) && notice("info", "The id differs", `Submitting this makes a new pipeline, ${id}.`),
    h("div.split", {}, form, previewCard(draft, obstacle || (Boolean(isMirror) && "A mirror has no rows to preview"))),
  ];
}

/** @param {Pipeline} pipeline */
export const specTab = ({ id }) => loaded(watch(specPath(id), 5, inOneLayout), (stored) => editor(id, stored));

export const newPipelinePage = () => [
  heading("New pipeline", null, "Edit this spec, or paste a Druid supervisor spec or a mirror's"),
  h("div.stack", {}, editor("", TEMPLATE)),
];
