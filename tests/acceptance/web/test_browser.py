"""Each screen in Chromium, as an administrator and as an owner."""

import contextlib
import re
import shutil
from datetime import UTC, datetime

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect, sync_playwright

from finishd.model.incident import Ended
from finishd.model.message import VerdictMessage
from finishd.stages.incidents.blame import blame
from finishd.store import incidents, messages
from finishd.store.database import Store
from samples.cluster import Cluster
from samples.troubles import ARRAY, RESTARTED, STALLED
from tests.acceptance.web.routes import addresses
from tests.support import labs
from tests.support.web import ADMIN, as_user, serving

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
PHONE = {"viewport": {"width": 360, "height": 700}, "color_scheme": "dark"}
REFRESH_MS = 5000
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    labs.need_programs("chromium", remedy="apt install chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)


@contextlib.contextmanager
def visiting(browser, server, user, **options):
    """No script may fail, nothing may break the policy, and nothing may come from elsewhere."""
    headers, faults = as_user(user) if user else {}, []
    with browser.new_context(base_url=server.url, extra_http_headers=headers, **options) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog))
        page.on("console", lambda said: "Failed to load" in said.text or faults.append(said.text))
        page.on("request", lambda it: it.url.startswith(server.url) or faults.append(it.url))
        yield page
    assert faults == []


def follow(page, name, heading):
    page.get_by_role("link", name=name, exact=True).first.click()
    expect(page.locator("h1")).to_contain_text(heading)
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), heading
    return page.locator("main")


@pytest.mark.parametrize("device", [{}, PHONE], ids=["desktop", "phone"])
def test_an_administrator_goes_through_every_screen(browser, site, device):
    with visiting(browser, site, ADMIN, **device) as page:
        page.goto("/jobs")
        expect(follow(page, "Now", "finishd is not running")).to_contain_text("holding 36 GPUs")
        main = follow(page, "Outage: filesystem fault", "Outage")
        expect(main).to_contain_text(
            re.compile("18 restarts wait.*finishd incidents close", re.DOTALL)
        )
        follow(page, "Nodes", "Nodes")
        expect(follow(page, "gpu017", "Drained")).to_contain_text("double bit error")
        follow(page, "Running", "Running jobs")
        expect(follow(page, STALLED, STALLED)).to_contain_text("iteration 5200/50000")
        expect(follow(page, "Incidents", "Incidents").locator("li")).to_have_count(5)
        follow(page, "Failures", "Failures")
        follow(page, "Cluster", "Failures")
        follow(page, "A GPU reported a memory error that it could not correct.", "Jobs")
        main = follow(page, RESTARTED, f"Job {RESTARTED}")
        expect(main.locator(".timeline a")).to_have_text(
            ["1. GPU fault", "2. Hang", "3. Completed"]
        )
        expect(main.locator("#attempt-1")).to_contain_text(
            re.compile("uncorrectable ECC.*away from gpu025.*got further", re.DOTALL)
        )
        page.goto(f"/jobs/{ARRAY}_39")
        expect(page.locator(".commands")).to_contain_text(f"finishd correct {ARRAY}_39 --cause")
        expect(follow(page, ARRAY, "Array")).to_contain_text("Out of GPU memory 8")
        follow(page, "Report", "What failures cost")
        expect(page.locator(".report")).to_contain_text("GPU-hours lost per day")
        assert max(each.bounding_box()["height"] for each in page.locator(".day i").all()) > 50
        shade = page.evaluate("getComputedStyle(document.body).backgroundColor")
        assert (int(re.search(r"\d+", shade)[0]) < 50) == bool(device)


@pytest.mark.parametrize("device", [{}, PHONE], ids=["desktop", "phone"])
def test_an_owner_goes_through_every_screen(browser, site, device):
    with visiting(browser, site, "alice", **device) as page:
        page.goto("/jobs")
        for link, heading, said in [
            ("Now", "finishd is not running", "holding 32 GPUs"),
            ("Incidents", "Incidents", "It has touched your jobs."),
            ("Outage: filesystem fault", "Outage", "3 restarts wait"),
            ("Running", "My running jobs", "No progress for 38 min"),
            (STALLED, STALLED, f"finishd why {STALLED}"),
            ("gpu045", "Node gpu045", "your own jobs"),
            ("Failures", "My failures", "The job ran out of GPU memory."),
            ("My jobs", "My jobs", "llama-7b-pretrain"),
        ]:
            expect(main := follow(page, link, heading)).to_contain_text(said)
            expect(main).not_to_contain_text(
                re.compile(r"\bbob\b|resnet|finishd (retry|incidents)")
            )
        for path, heading in [
            ("/report", "For admin"),
            ("/nodes", "For admin"),
            ("/jobs/409701", "Not found"),
        ]:
            page.goto(path)
            expect(page.locator("h1")).to_contain_text(heading)


def test_search_filters_and_pages_are_in_the_address_and_need_no_mouse(browser, site):
    with visiting(browser, site, ADMIN) as page:
        page.goto("/")
        page.keyboard.press("Tab")
        expect(page.get_by_role("link", name="Skip to the content")).to_be_in_viewport()
        page.keyboard.type("/llama\n")
        expect(page).to_have_url("/jobs?q=llama")
        page.get_by_label("Job id or name").focus()
        for key in ("Tab", "Tab", "Tab", "Tab", "c", "o", "Tab", "Tab", "Enter"):
            page.keyboard.press(key)
        expect(page).to_have_url("/jobs?q=llama&state=completed")
        first = page.locator("tbody .id").all_inner_texts()
        page.get_by_role("link", name="Older").press("Enter")
        expect(page).to_have_url(re.compile(r"\?q=llama&state=completed&cursor="))
        page.reload()
        expect(page.get_by_label("State")).to_have_value("completed")
        assert len({*first, *page.locator("tbody .id").all_inner_texts()}) == 100
        page.goto("/jobs?q=nothing-like-it")
        expect(page.locator(".empty")).to_contain_text("No attempt matches")


def test_it_works_without_scripts(browser, site):
    with visiting(browser, site, ADMIN, java_script_enabled=False) as page:
        page.goto("/jobs")
        page.get_by_label("User").fill("chen")
        page.get_by_role("button", name="Search").click()
        expect(page.locator("tbody .user")).to_have_text(["chen"] * 50)
        page.goto("/report?since=3d")
        expect(page.locator(".report")).to_be_visible()


def test_a_refresh_keeps_the_readers_place_and_says_when_it_fails(browser, own_site, state):
    with visiting(browser, own_site, ADMIN, viewport={"width": 1100, "height": 500}) as page:
        page.clock.install()
        page.goto("/")
        # Safari does not anchor the scroll position by itself.
        page.evaluate("document.documentElement.style.overflowAnchor = 'none'")
        key = page.locator("[data-key=failures] tbody tr").nth(3).get_attribute("data-key")
        (link := page.locator(f"[data-key='{key}'] a")).focus()
        place = link.bounding_box()["y"]
        cluster = Cluster(datetime.now(UTC))
        cluster.end("bob", ["gpu001"], cluster.now, 1, "quota", job_id="777")
        with Store(state) as store:
            messages.add(store, cluster.in_order())
            for each in incidents.still_open(store):
                incidents.close(store, each.incident_id, cluster.now, "It is over.")
        page.clock.run_for(REFRESH_MS)
        expect(page.get_by_role("link", name="777", exact=True)).to_be_attached()
        expect(page.locator("main")).to_contain_text("No failures belong together")
        expect(link).to_be_focused()
        assert link.bounding_box()["y"] == pytest.approx(place, abs=1)
        refreshed = page.locator("main").inner_text()
        page.reload()
        assert re.sub(r"\d+ min", "", page.locator("main").inner_text()) == re.sub(
            r"\d+ min", "", refreshed
        )

        own_site.process.kill()
        page.clock.run_for(REFRESH_MS)
        expect(page.get_by_role("status")).to_contain_text("The server does not answer.")
        expect(link).to_be_visible()


def test_the_link_with_the_token_opens_the_page_and_leaves_the_address(browser, sample):
    with serving("--state-dir", sample) as server, visiting(browser, server, None) as page:
        page.goto("/")
        expect(page.locator("h1")).to_have_text("This page is closed")
        page.goto(server.process.printed().split()[-1])
        expect(page).to_have_url("/")
        follow(page, "Nodes", "Nodes")
        page.context.grant_permissions(["clipboard-read", "clipboard-write"])
        page.goto(f"/jobs/{RESTARTED}")
        page.get_by_role("button", name="Copy").first.click()
        expect(page.get_by_text("Copied")).to_be_visible()
        assert page.evaluate("navigator.clipboard.readText()") == f"finishd why {RESTARTED}"


def test_users_text_stays_text_on_every_screen(browser, own_site, state):
    text = '"\'><img src=x onerror=alert(1)>{{7*7}}\u202e` style="color:red" </main>' + "w" * 90
    cluster = Cluster(datetime.now(UTC))
    fields = dict.fromkeys(("job_id", "name", "queue", "cluster"), text)
    ending, verdict = cluster.end("bob", [text], cluster.now, 900, "ecc", **fields)
    evidence = (replace(verdict.evidence[0], text=f"{text} --password hunter2", file=text),)
    ending = replace(ending, user=text)
    verdict = replace(
        verdict, ending=ending, user=text, summary=text, advice=text, evidence=evidence
    )
    told = [
        replace(it, data=verdict if isinstance(it, VerdictMessage) else ending)
        for it in cluster.in_order()
    ]
    with Store(state) as store:
        messages.add(store, told)
        outage = replace(incidents.still_open(store)[-1], summary=text, examples=())
        blame(store, outage, [Ended.of(ending, verdict)], cluster.now)
    names = {"job_id": [text], "node": [text], "incident_id": [outage.incident_id]}
    with visiting(browser, own_site, ADMIN, **PHONE) as page:
        for address in set(addresses(names)) - {"/running", "/nodes"}:
            assert not re.search("\u202e|hunter2", own_site.get(address).text), address
            if not address.startswith("/api"):
                policy = page.goto(address).headers["content-security-policy"]
                assert "default-src 'none'" in policy
                assert "unsafe" not in policy
                expect(page.locator("main")).to_contain_text(
                    "<img src=x onerror=alert(1)>{{7*7}}\\u202e"
                )
                expect(page.locator("main img")).to_have_count(0)
                assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), address
