// Chooses the page for the address, and draws it whenever something may have changed.

import { STANDBY } from "./api.js";
import { forgetLocals, h, onRedraw, patch, redraw } from "./dom.js";
import { newPipelinePage } from "./editor.js";
import { settle, watchPipelines } from "./feeds.js";
import { signIn, standby } from "./gate.js";
import { pipelinePage } from "./pipeline.js";
import { pipelinesPage } from "./pipelines.js";
import { link, route } from "./route.js";
import { shell } from "./shell.js";
import { restoreTheme } from "./theme.js";
import { empty, skeleton } from "./widgets.js";
import { workersPage } from "./workers.js";

/** @import {Child, View} from "./dom.js" */

const TICK_MILLIS = 500;

/** @returns {[title: string, content: Child]} */
function page() {
  const [section = "pipelines", id, tab = "", entry] = route();
  if (section === "pipelines" && id !== undefined) return [id, pipelinePage(id, tab, entry)];
  if (section === "pipelines") return ["Pipelines", pipelinesPage()];
  if (section === "workers") return ["Workers", workersPage()];
  if (section === "new") return ["New pipeline", newPipelinePage()];
  const home = h("a.button", { href: link() }, "See the pipelines");
  return ["Not found", empty("search", "There is no such page", "The address may be mistyped.", home)];
}

/** @returns {[title: string, content: View]} */
function screen() {
  const { data, failure } = watchPipelines();
  if (failure?.status === 401) return ["Sign in", signIn()];
  if (failure?.status === STANDBY) return ["Standby", standby()];
  if (!data && !failure) return ["Loading", h("main.gate", {}, skeleton())];
  const [title, content] = page();
  const unhealthy = data?.filter((pipeline) => !pipeline.healthy).length;
  const alarm = failure ? "(offline) " : unhealthy ? `(${unhealthy} unhealthy) ` : "";
  return [alarm + title, shell(route().slice(0, 2).join("/"), content)];
}

function draw() {
  const [title, content] = screen();
  if (document.title !== `${title} · millrace`) document.title = `${title} · millrace`;
  patch(document.body, [content]);
  settle();
}

addEventListener("hashchange", () => {
  forgetLocals();
  draw();
  if (document.activeElement?.closest(".tabs")) return;
  scrollTo(0, 0);
  document.querySelector("main")?.focus({ preventScroll: true });
});

addEventListener("keydown", (event) => {
  const field = document.querySelector("input[type=search]");
  const isTyping = document.activeElement?.matches("input, textarea");
  if (event.key !== "/" || isTyping || !(field instanceof HTMLElement)) return;
  event.preventDefault();
  field.focus();
});

restoreTheme();
onRedraw(draw);
// A hidden tab gets no frames, so it stops polling until it is shown again.
setInterval(redraw, TICK_MILLIS);
draw();
