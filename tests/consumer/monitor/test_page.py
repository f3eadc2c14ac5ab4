"""The page in a real Chromium. Any script error or breach of the security policy fails a test."""

import os
import shutil

import pytest

from consumer.core.decision import ArmDecision
from consumer.monitor.http import serve
from consumer.monitor.view import View
from tests.support.watched import AWKWARD_NAMES, FakeWorker, arm, busy_worker, decision

pytestmark = pytest.mark.stack


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    program = os.environ.get("CHROMIUM") or shutil.which("chromium")
    assert program, "put chromium on PATH, or name a Chromium or Chrome in CHROMIUM"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def expect():
    from playwright.sync_api import expect

    expect.set_options(timeout=20_000)
    return expect


@pytest.fixture
def page(browser):
    page = browser.new_page(viewport={"width": 1280, "height": 900})
    faults = []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.on("console", lambda line: "net::ERR_" in line.text or faults.append(line.text))
    yield page
    page.close()
    assert not faults


@pytest.fixture
def visit(page, served):
    def visit(worker, fragment=""):
        page.goto(f"http://{served(worker)}/{fragment}")
        page.wait_for_selector("h1")

    return visit


def test_an_experiment_shows_its_standing_and_the_pipeline(page, visit, expect):
    visit(busy_worker(), "#experiment=banner")
    for text in ["next arm-0000", "Winner arm-0001", "5% holdout +41.0% +20.0% to +66.0%"]:
        assert text in " ".join(page.inner_text(".headline").split())
    expect(page.get_by_role("row").last.get_by_role("cell")).to_have_text(
        ["arm-0001winner", "", "1.10%", "998", "50.0%"]
    )
    expect(page.locator("#pipeline")).to_contain_text("malformed 12")
    expect(page.get_by_role("status")).to_have_text("Live")


def test_a_box_spans_its_interval_on_the_axis(page, visit):
    arms = [
        ArmDecision("a", 10, 9, -10.0, -1.0, -2.0, 0.0, 0.0, 0.5),
        ArmDecision("b", 10, 9, 20.0, 2.0, 1.0, 3.0, 3.0, 0.5),
        arm("c", 0, 0, 0.0),
    ]
    visit(FakeWorker(decision("ratings", arms)))

    def centre(locator):
        box = locator.bounding_box()
        return pytest.approx(box["x"] + box["width"] / 2, abs=1.5)

    def tick(value):
        return page.get_by_role("columnheader").get_by_text(f"{value:.0f}", exact=True)

    for i, each in enumerate(arms[:2]):
        box, mark = (page.locator(part).nth(i).bounding_box() for part in (".box", ".mark"))
        assert box["x"] == centre(tick(each.lower))
        assert box["x"] + box["width"] == centre(tick(each.upper))
        assert mark["x"] + mark["width"] / 2 == centre(tick(each.mean))
    assert "untried" in page.get_by_role("row").last.inner_text()


def test_it_follows_the_worker_from_empty_to_gone(page, expect):
    worker = FakeWorker(view=View(waiting_for="the broker"))
    with serve(("127.0.0.1", 0), worker) as (host, port):
        page.goto(f"http://{host}:{port}/")
        expect(page.locator("h1")).to_have_text("No experiments yet")
        expect(page.get_by_role("alert")).to_have_text("Not ready: the broker")

        worker.publish(decision("banner", [arm("a", weight=0.5), arm("b", weight=0.5)], time_ms=0))
        expect(page.locator("h1")).to_have_text("banner")
        arms = [arm("a", weight=0.1), arm("b", weight=0.9)]
        worker.publish(decision("banner", arms, version=2, time_ms=9000))
        expect(page.locator(".legend b")).to_have_text(["10.0%", "90.0%"])
        page.locator(".plot").hover(position={"x": 20, "y": 20})
        expect(page.locator(".legend b")).to_have_text(["50.0%", "50.0%"])
    expect(page.get_by_role("status")).to_have_text("Offline")
    expect(page.locator("h1")).to_have_text("banner")


def test_names_stay_text_and_fit_a_phone(page, visit):
    page.set_viewport_size({"width": 360, "height": 740})
    visit(busy_worker())
    for name in AWKWARD_NAMES:
        link = page.evaluate_handle(
            "name => [...document.querySelectorAll('nav bdi')].find(e => e.textContent === name)",
            name,
        )
        link.click()
        page.locator("h1").get_by_title(name, exact=True).wait_for()
        assert page.text_content("h1") == page.text_content("#arms bdi") == name
        assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.locator("main img, main script, nav img, nav script").count() == 0


def test_many_experiments_and_arms_stay_a_small_page(page, visit, expect):
    visit(FakeWorker(decision("wide", 1000), *(decision(f"test-{i:04}") for i in range(9999))))
    page.get_by_label("Next page").click()
    expect(page.locator("#pager")).to_contain_text("51–100 of 10,000")
    page.get_by_label("Search experiments").fill("WID")
    expect(page.get_by_role("link")).to_have_count(1)
    page.get_by_role("link").click()
    expect(page.get_by_role("row")).to_have_count(1 + 15)
    page.get_by_text("Show more").click()
    expect(page.get_by_role("row")).to_have_count(1 + 115)
    page.get_by_label("Find an arm").fill("0500")
    expect(page.locator("#arms bdi")).to_have_text(["arm-0500"])


def test_it_follows_the_colour_scheme(page, visit):
    visit(busy_worker())
    for scheme, on_light in [("light", True), ("dark", False)]:
        page.emulate_media(color_scheme=scheme)
        paper, ink = page.evaluate(
            """['backgroundColor', 'color'].map(
                 key => Number(getComputedStyle(document.body)[key].match(/\\d+/)[0]))"""
        )
        assert (paper - ink if on_light else ink - paper) > 200
