"""Uses the console in headless Chromium, as an operator would.

The supervisor at URL must have both tokens, and two pipelines:

- one whose id and data source are HOSTILE below. It reads TOPIC, whose two partitions hold records such as
  {"time": 1700000000000, "n": 1, "text": "event 1"}, and has committed rows and one reject, REJECT;
- "lost", which is unhealthy because its topic does not exist.

The test suspends, resumes and flushes the first, and adds a pipeline, CREATED. CHROMIUM names the browser, unless it is
on the PATH.
"""

import argparse
import json
import os
import re
import shutil
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from playwright.sync_api import ConsoleMessage, Dialog, Locator, Page, Request, Route, expect, sync_playwright

HOSTILE = "<img src=x onerror=alert(1)>"
REJECT = "<script>alert(1)</script>"
CREATED = "from-console"
SPECS = "/druid/indexer/v1/supervisor"
PATIENCE_MILLIS = 20_000
WIDE, NARROW = 1360, 400
TABS = ["Overview", "Groups", "Sequences", "Rejects", "Segments", "Spec"]


@dataclass
class Console:
    page: Page
    url: str
    token: str
    read_token: str
    kafka_servers: str
    topic: str
    screenshots: Path | None

    def api_text(self, path: str) -> str:
        reply = self.page.request.get(self.url + path, headers={"Authorization": f"Bearer {self.token}"})
        assert reply.ok, f"{path}: {reply.status} {reply.text()}"
        return reply.text()

    def api(self, path: str) -> Any:
        return json.loads(self.api_text(path))

    def button(self, name: str) -> Locator:
        return self.page.get_by_role("button", name=name, exact=True)

    def card(self, name: str) -> Locator:
        return self.page.get_by_role("region", name=name, exact=True)

    def rows(self, table: str) -> Locator:
        return self.page.get_by_role("table", name=table, exact=True).locator("tbody tr")

    def expect_text(self, text: str) -> None:
        expect(self.page.get_by_text(text, exact=True).first).to_be_visible()

    def expect_health(self, label: str) -> None:
        expect(self.page.locator(".heading .badge")).to_have_text(label)

    def sign_in(self, token: str) -> None:
        self.page.get_by_label("Token").fill(token)
        self.page.keyboard.press("Enter")

    def go(self, section: str) -> None:
        self.page.get_by_role("navigation", name="Main").get_by_role("link", name=section).click()
        expect(self.page.get_by_role("heading", level=1)).to_have_text(section)

    def open(self, pipeline: str) -> None:
        self.go("Pipelines")
        self.rows("Pipelines").get_by_role("link", name=pipeline, exact=True).click()
        expect(self.page.get_by_role("heading", level=1)).to_have_text(pipeline)

    def tab(self, name: str) -> None:
        link = self.page.get_by_role("navigation", name="Pipeline", exact=True).get_by_role("link", name=name)
        link.click()
        expect(link).to_have_attribute("aria-current", "page")
        expect(self.page.get_by_role("status", name="Loading")).to_have_count(0)

    def look(self, name: str) -> None:
        """Checks what must hold on every page, and takes its picture."""
        assert self.page.locator("body script, img:not([src='/console/icon.svg'])").count() == 0, "text became markup"
        overflow = self.page.locator("html").evaluate("root => root.scrollWidth - root.clientWidth")
        assert overflow <= 0, f"{name} is {overflow} px wider than the window"
        if self.screenshots:
            self.page.screenshot(path=self.screenshots / f"{name}.png", full_page=True)


def pipeline_path(name: str) -> str:
    return f"/v1/pipelines/{quote(name, safe='')}"


def signs_in(console: Console) -> None:
    page = console.page
    reply = page.goto(console.url)
    assert reply and "default-src 'self'" in reply.headers["content-security-policy"]
    expect(page.get_by_label("Token")).to_be_focused()
    console.sign_in("not-the-token")
    expect(page.get_by_role("alert")).to_contain_text("does not accept this token")
    console.look("sign-in")
    console.sign_in(console.token)
    console.expect_text("Operator")
    page.reload()
    console.expect_text("Operator")
    assert console.token not in page.evaluate("JSON.stringify([localStorage, document.cookie, location.href])")


def shows_what_is_wrong_first(console: Console) -> None:
    page, rows = console.page, console.rows("Pipelines")
    expect(rows.get_by_role("link")).to_have_text(["lost", HOSTILE])
    expect(rows.locator(".badge")).to_have_text(["Unhealthy", "Running"])
    cause = console.api(pipeline_path("lost"))["error"]
    expect(rows.first).to_contain_text(cause)
    expect(page).to_have_title(re.compile(r"^\(1 unhealthy\)"))
    console.look("pipelines")
    page.keyboard.press("/")
    page.keyboard.type("onerror")
    expect(rows.get_by_role("link")).to_have_text([HOSTILE])
    page.get_by_role("searchbox").clear()
    console.open("lost")
    expect(page.get_by_role("alert")).to_contain_text(cause)
    console.expect_text("No sequences yet")
    console.look("unhealthy")


def draws_charts(console: Console) -> None:
    page = console.page
    console.open(HOSTILE)
    expect(page.locator(".charts path.line[d*='L']")).to_have_count(3)
    page.get_by_role("group", name="Chart of throughput").hover()
    expect(page.get_by_role("tooltip")).to_have_text(re.compile(r"\d\d:\d\d:\d\dRecords/s\d"))
    page.mouse.move(0, 0)
    page.get_by_role("group", name="Chart of lag in records").press("End")
    expect(page.get_by_role("tooltip")).to_have_text(re.compile(r"\d\d:\d\d:\d\dRecords\d"))
    console.look("overview")


def shows_groups(console: Console) -> None:
    console.tab("Groups")
    groups = console.api(f"{pipeline_path(HOSTILE)}/groups")
    expect(console.rows("Groups")).to_have_count(len(groups))
    expect(console.rows("Groups").first).to_contain_text(groups[0]["tasks"][0]["worker"].split("//")[1])
    committed = console.api(f"{pipeline_path(HOSTILE)}/offsets")["committed"][console.topic]
    expect(console.rows("Partitions")).to_have_count(2)
    for partition, offset in committed.items():
        row = console.rows("Partitions").filter(has_text=f"{console.topic}:{partition}")
        expect(row.locator(".leader")).to_have_text(f"leader{offset:,}")
    console.look("groups")


def shows_why_sequences_were_cut(console: Console) -> None:
    page = console.page
    console.tab("Sequences")
    sequences = console.api(f"{pipeline_path(HOSTILE)}/sequences?newest=100")
    newest = sequences[-1]
    name = f"Group {newest['group']}, sequence {newest['number']}"
    expect(page.locator(".timeline .sequence")).to_have_count(len(sequences))
    expect(console.rows("Sequences").first).to_contain_text(newest["reason"])
    page.get_by_role("group", name="Timeline").press("End")
    expect(page.get_by_role("tooltip")).to_have_text(re.compile(rf"{name}Cut by{newest['reason']}.*Pause[\d.]+ m?s"))
    page.keyboard.press("Enter")
    expect(console.card(name)).to_contain_text(newest["publishedBy"])
    console.look("sequences")


def shows_a_reject_as_text(console: Console) -> None:
    console.tab("Rejects")
    [reject] = console.api(f"{pipeline_path(HOSTILE)}/rejects")
    expect(console.rows("Rejects")).to_contain_text([reject["error"]])
    value = console.card("Raw record").get_by_label("Value", exact=True)
    expect(value).to_have_text(REJECT)
    console.look("rejects")
    with console.page.expect_download() as download:
        console.button("Download the value").click()
    assert download.value.path().read_text() == REJECT
    console.button("Hex").click()
    expect(value).to_contain_text(REJECT.encode()[:16].hex(" "))


def shows_segments(console: Console) -> None:
    console.tab("Segments")
    newest = console.api(f"/v1/datasources/{quote(HOSTILE, safe='')}/segments")[-1]
    expect(console.rows("Segments").first).to_contain_text(newest["uri"].split("/")[-1])
    console.look("segments")


def keeps_focus_and_selection(console: Console) -> None:
    page = console.page
    console.tab("Overview")
    console.button("Flush").focus()
    page.get_by_role("heading", level=1).evaluate("title => getSelection().selectAllChildren(title)")
    with page.expect_response("**/samples"), page.expect_response("**/v1/pipelines"):
        pass
    page.evaluate("new Promise(drawn => requestAnimationFrame(() => requestAnimationFrame(drawn)))")
    expect(console.button("Flush")).to_be_focused()
    assert page.evaluate("String(getSelection())") == HOSTILE


def suspends_resumes_and_flushes(console: Console) -> None:
    console.button("Suspend").click()
    console.expect_health("Suspended")
    assert console.api(pipeline_path(HOSTILE))["suspended"]
    expect(console.button("Flush")).to_be_disabled()
    console.button("Resume").click()
    console.expect_health("Running")
    assert not console.api(pipeline_path(HOSTILE))["suspended"]
    console.button("Flush").click()
    console.expect_text(f"Flushed {HOSTILE}")


def shows_workers(console: Console) -> None:
    console.go("Workers")
    [worker] = console.api("/v1/workers")
    expect(console.rows("Workers")).to_contain_text([worker["id"]])
    console.rows("Workers").get_by_role("button").press("Enter")
    expect(console.rows("Tasks").first).to_contain_text("index_kafka_")
    console.look("workers")


def previews_and_submits_a_spec(console: Console) -> None:
    page = console.page
    console.go("Pipelines")
    page.get_by_role("link", name="New pipeline").click()
    field = page.get_by_label("Spec as JSON")
    spec = json.loads(field.input_value())
    field.fill("{")
    expect(console.button("Submit")).to_be_disabled()
    field.fill('{"type": "kafka"}')
    console.button("Submit").click()
    expect(page.get_by_role("alert")).to_contain_text("The spec was refused")

    spec["spec"]["dataSchema"]["dataSource"] = CREATED
    spec["spec"]["ioConfig"] |= {
        "topic": console.topic,
        "consumerProperties": {"bootstrap.servers": console.kafka_servers},
    }
    # No double has this value.
    spec["context"] = {"large": 2**53 + 1}
    field.fill(json.dumps(spec))
    console.button("Format").click()
    expect(field).to_have_value(json.dumps(spec, indent=2) + "\n")
    console.button("Preview").click()
    expect(console.rows("Preview").filter(has_text=re.compile(r"2023-11-.*event \d")).first).to_be_visible()
    console.look("editor")
    console.button("Submit").click()
    expect(page.get_by_role("heading", level=1)).to_have_text(CREATED)

    console.tab("Spec")
    stored = json.loads(field.input_value())
    stored["spec"]["ioConfig"]["taskCount"] = 2
    field.fill(json.dumps(stored))
    console.button("Submit").click()
    console.expect_text("2 groups × 1 replica")
    assert console.api(f"{SPECS}/{CREATED}")["context"] == spec["context"]


def has_both_themes(console: Console) -> None:
    page, root = console.page, console.page.locator("html")
    light, dark = re.compile(r"rgb\(2\d\d, "), re.compile(r"rgb\(\d\d?, ")
    console.open(HOSTILE)
    expect(root).to_have_css("background-color", light)
    page.emulate_media(color_scheme="dark")
    expect(root).to_have_css("background-color", dark)
    console.button("Light theme").click()
    expect(root).to_have_css("background-color", light)
    page.emulate_media(color_scheme="light")
    console.button("Dark theme").click()
    page.reload()
    console.expect_health("Running")
    expect(root).to_have_css("background-color", dark)
    console.look("dark")


def fits_a_phone(console: Console) -> None:
    console.page.set_viewport_size({"width": NARROW, "height": 800})
    for tab in TABS:
        console.tab(tab)
        console.look(f"narrow-{tab.lower()}")
    for section in ["Workers", "Pipelines"]:
        console.go(section)
        expect(console.rows(section).first).to_be_visible()
        console.look(f"narrow-{section.lower()}")
    console.page.set_viewport_size({"width": WIDE, "height": 900})


def says_when_it_is_stale(console: Console) -> None:
    page = console.page
    page.context.set_offline(True)
    expect(page.get_by_role("alert")).to_contain_text("No contact with the supervisor")
    expect(console.rows("Pipelines")).to_have_count(3)
    console.look("stale")
    page.context.set_offline(False)
    expect(page.get_by_role("alert")).to_have_count(0)


def points_from_a_standby(console: Console) -> None:
    """The redirect is made up here, since the test has one supervisor."""
    page, active = console.page, console.api_text("/druid/indexer/v1/leader")

    def redirect(route: Route) -> None:
        route.fulfill(status=307, headers={"Location": f"{active}/v1/pipelines"})

    page.route("**/v1/pipelines", redirect)
    page.reload()
    expect(page.get_by_role("link", name="Open")).to_have_attribute("href", f"{active}/#/")
    console.look("standby")
    page.unroute("**/v1/pipelines")
    expect(console.rows("Pipelines")).to_have_count(3)


def lets_a_reader_only_read(console: Console) -> None:
    page = console.page
    console.button("Sign out").click()
    expect(page.get_by_label("Token")).to_be_visible()
    assert page.evaluate("sessionStorage.length") == 0
    console.sign_in(console.read_token)
    console.expect_text("Read-only")
    expect(console.button("New pipeline")).to_be_disabled()
    console.open(HOSTILE)
    console.tab("Spec")
    expect(page.get_by_label("Spec as JSON")).not_to_be_editable()
    methods: set[str] = set()
    page.on("request", lambda request: methods.add(request.method))
    for name in ["Flush", "Suspend", "Preview", "Submit"]:
        expect(console.button(name)).to_be_disabled()
        console.button(name).dispatch_event("click")
    console.tab("Rejects")
    console.expect_text(REJECT)
    assert methods == {"GET"}, methods


STEPS: list[Callable[[Console], None]] = [
    signs_in,
    shows_what_is_wrong_first,
    draws_charts,
    shows_groups,
    shows_why_sequences_were_cut,
    shows_a_reject_as_text,
    shows_segments,
    keeps_focus_and_selection,
    suspends_resumes_and_flushes,
    shows_workers,
    previews_and_submits_a_spec,
    has_both_themes,
    fits_a_phone,
    says_when_it_is_stale,
    points_from_a_standby,
    lets_a_reader_only_read,
]


def watch_for_faults(page: Page, url: str) -> list[str]:
    """Returns a list that grows by each dialog, script error, CSP violation and request to another origin."""
    faults: list[str] = []

    def on_dialog(dialog: Dialog) -> None:
        faults.append(f"a dialog opened: {dialog.type} {dialog.message}")
        dialog.dismiss()

    def on_message(message: ConsoleMessage) -> None:
        # Chromium logs each refused call too, and the test provokes some.
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            faults.append(f"an error was logged: {message.text}")

    def on_request(request: Request) -> None:
        if not request.url.removeprefix("blob:").startswith(f"{url}/"):
            faults.append(f"a request went to {request.url}")

    page.add_init_script("addEventListener('securitypolicyviolation', e => console.error('CSP', e.violatedDirective))")
    page.on("dialog", on_dialog)
    page.on("console", on_message)
    page.on("request", on_request)
    page.on("pageerror", lambda error: faults.append(f"a script failed: {error.stack}"))
    return faults


def run(console: Console) -> None:
    faults = watch_for_faults(console.page, console.url)
    for step in STEPS:
        started = time.monotonic()
        try:
            step(console)
            assert not faults
        except Exception:
            print(f"FAILED {step.__name__}", *faults, console.page.inner_text("body"), sep="\n", file=sys.stderr)
            raise
        print(f"ok {step.__name__} ({time.monotonic() - started:.1f} s)", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ["url", "token", "read_token", "kafka_servers", "topic"]:
        parser.add_argument(name, metavar=name.upper())
    parser.add_argument("screenshots", metavar="SCREENSHOT_DIR", type=Path, nargs="?")
    arguments = parser.parse_args()
    arguments.url = arguments.url.rstrip("/")
    chromium = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        sys.exit("Chromium is missing. Run tests/service install, or name a browser in CHROMIUM.")
    expect.set_options(timeout=PATIENCE_MILLIS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])
        page = browser.new_page(viewport={"width": WIDE, "height": 900}, color_scheme="light", reduced_motion="reduce")
        page.set_default_timeout(PATIENCE_MILLIS)
        run(Console(page, **vars(arguments)))


if __name__ == "__main__":
    main()
