// Flush, suspend and resume.

import { asFailure, call, pipelinePath, specPath } from "./api.js";
import { refresh } from "./feeds.js";
import { readOnly } from "./session.js";
import { toast } from "./toasts.js";
import { button } from "./widgets.js";

/** @import {Pipeline} from "./types.js" */

const FLUSH_SECONDS = 60;

/** The paths of the calls that are under way. @type {Set<string>} */
const pending = new Set();

/** @param {string} path @param {string} verb @param {string} id @param {string} title @param {string} text */
async function perform(path, verb, id, title, text) {
  pending.add(path);
  try {
    await call(path, { method: "POST", seconds: FLUSH_SECONDS + 10 });
    toast("good", `${title} ${id}`, text);
  } catch (error) {
    const { status, message } = asFailure(error);
    if (status === 504) toast("warn", `Still waiting to ${verb} ${id}`, message);
    else toast("bad", `Could not ${verb} ${id}`, message);
  }
  pending.delete(path);
  refresh();
}

/** @param {Pipeline} pipeline */
export function actions({ id, suspended }) {
  const flush = `${pipelinePath(id)}/flush?timeout=${FLUSH_SECONDS}`;
  const [resume, suspend] = [`${specPath(id)}/resume`, `${specPath(id)}/suspend`];
  const onFlush = () => perform(flush, "flush", id, "Flushed", "All that Kafka held at the call is published.");
  const onResume = () => perform(resume, "resume", id, "Resumed", "Its tasks go on from the committed offsets.");
  const onSuspend = () => perform(suspend, "suspend", id, "Suspended", "Its tasks publish what they have, and stop.");
  const obstacle = readOnly();
  return [
    button("Flush", onFlush, {
      symbol: "flush",
      isBusy: pending.has(flush),
      obstacle: obstacle || (suspended && "Resume the pipeline first"),
      hint: "Publish all that Kafka holds now",
    }),
    suspended
      ? button("Resume", onResume, { symbol: "play", isPrimary: true, isBusy: pending.has(resume), obstacle })
      : button("Suspend", onSuspend, { symbol: "pause", isBusy: pending.has(suspend), obstacle }),
  ];
}
