// One pipeline: its health, its actions and its tabs.

import { actions } from "./actions.js";
import { h } from "./dom.js";
import { specTab } from "./editor.js";
import { watchPipelines } from "./feeds.js";
import { compact, plural } from "./format.js";
import { groupsTab } from "./groups.js";
import { fault, healthBadge } from "./health.js";
import { overviewTab } from "./overview.js";
import { rejectsTab } from "./rejects.js";
import { link } from "./route.js";
import { segmentsTab } from "./segments.js";
import { sequencesTab } from "./sequences.js";
import { empty, heading, loaded, notice } from "./widgets.js";

/** @import {Child} from "./dom.js" */
/** @import {Pipeline} from "./types.js" */

/** @type {{path: string, title: string, content: (pipeline: Pipeline, entry?: string) => Child}[]} */
const TABS = [
  { path: "", title: "Overview", content: overviewTab },
  { path: "groups", title: "Groups", content: groupsTab },
  { path: "sequences", title: "Sequences", content: sequencesTab },
  { path: "rejects", title: "Rejects", content: rejectsTab },
  { path: "segments", title: "Segments", content: segmentsTab },
  { path: "spec", title: "Spec", content: specTab },
];

/** @param {Pipeline} pipeline */
function about({ stream, type, dataSource, partitions, taskCount, replicas }) {
  const target = type === "mirror" ? "a mirror" : h("code", {}, dataSource);
  return [
    h("span", {}, h("code", {}, stream), " → ", target),
    h("span", {}, plural(partitions, "partition")),
    h("span", {}, `${plural(taskCount, "group")} × ${plural(replicas, "replica")}`),
  ];
}

/** @param {Pipeline} pipeline @param {string} path @param {string | undefined} entry */
function page(pipeline, path, entry) {
  const { id, error, warnings, totals } = pipeline;
  const tabs = TABS.filter((tab) => tab.path !== "segments" || pipeline.type !== "mirror");
  const open = tabs.find((tab) => tab.path === path) ?? tabs[0];
  const links = tabs.map((tab) => {
    const props = { href: link("pipelines", id, tab.path), "aria-current": tab === open && "page" };
    const rejected = tab.path === "rejects" && totals.rejected > 0 && h("span.count", {}, compact(totals.rejected));
    return h("a", props, tab.title, rejected);
  });
  return [
    heading(id, healthBadge(pipeline), about(pipeline), actions(pipeline)),
    !pipeline.healthy && notice("bad", fault(pipeline), error),
    warnings.length > 0 && notice("warn", plural(warnings.length, "warning"), warnings.map((text) => h("p", {}, text))),
    h("nav.tabs", { "aria-label": "Pipeline" }, links),
    h("div.stack", { key: open?.path }, open?.content(pipeline, entry)),
  ];
}

/** @param {string} id @param {string} tab @param {string | undefined} entry What the tab is to open. */
export function pipelinePage(id, tab, entry) {
  return loaded(watchPipelines(), (pipelines) => {
    const pipeline = pipelines.find((each) => each.id === id);
    if (pipeline) return page(pipeline, tab, entry);
    const home = h("a.button", { href: link() }, "See the pipelines");
    return empty("search", `There is no pipeline ${id}`, "It may have been terminated.", home);
  });
}
