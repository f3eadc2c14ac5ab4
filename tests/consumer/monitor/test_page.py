"""The page in a real Chromium. Any script error or breach of the security policy fails a test."""

import os
import re
import shutil
from itertools import pairwise

import pytest

from consumer.core.decision import ArmDecision, Lift, final
from consumer.core.verdict import verdict
from consumer.monitor.view import View
from producer_sim.broker import Broker
from tests.support.producing import Writer, create_inputs
from tests.support.watched import AWKWARD_NAMES, FakeWorker, arm, busy_worker, checkout, decision
from tests.support.workers import TIMEOUT_S, Worker

pytestmark = pytest.mark.stack

START = "Order before midnight and we deliver it "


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


def words(locator):
    return " ".join(locator.inner_text().split())


def rows(page, table):
    return [words(row) for row in page.locator(f"#{table} tbody tr").all()]


def arm_rows(page):
    cells = (row.get_by_role("cell").all() for row in page.locator("#arms [role=row]").all()[1:])
    return [[words(cell) for cell in row if words(cell)] for row in cells]


def test_an_experiment_shows_its_standing_and_the_pipeline(page, visit, expect):
    visit(busy_worker(), "#experiment=banner")
    for text in ["Winner arm-0001", "5% holdout +41.0% +20.0% to +66.0%"]:
        assert text in words(page.locator(".headline"))
    assert arm_rows(page)[-1] == ["arm-0001winner", "1.10% 0.882% to 1.38%", "998", "11", "50.0%"]
    expect(page.locator("#pipeline")).to_contain_text("malformed 12")
    expect(page.get_by_role("status")).to_have_text("Live")


def test_it_opens_with_the_verdict_and_shows_every_part_of_a_decision(page, visit):
    visit(FakeWorker(checkout()))
    assert page.inner_text(".verdict") == verdict(checkout())
    assert [[row[0].removeprefix(START), *row[2:]] for row in arm_rows(page)] == [
        ["for freepaused", "– not known", "1,001", "30", "0.0%"],
        ["on Fridaynextcontrol", "–", "1,004", "70", "0.0%"],
        ["tomorrowleader", "+12.3% +3.1% to +22.0%", "20,000", "1,200", "100.0%"],
    ]
    assert rows(page, "segments") == [
        f"device phone 9,900 impressions {START}tomorrow "
        "0.0% 1.80% of 500 2.0% 5.00% of 400 98.0% 7.00% of 9,000",
        f"device tv country DE 100 impressions {START}on Friday "
        "0.0% untried 70.0% 10.0% of 80 30.0% 5.00% of 20",
    ]
    assert rows(page, "watched")[1:] == [
        f"{START}on Friday 1,001 800 to 1,300 –",
        f"{START}tomorrow 1,004 950 to 1,060 +0.3% -20.0% to +30.0%",
    ]
    assert words(page.locator("#drops")).startswith("1,200 late_click 3 capped: outlying")
    notes = words(page.locator("#notes"))
    assert f"on Friday has the highest click rate over all time, but {START}tomorrow is" in notes
    assert "gets 5.0% of all traffic even at a weight of 0%" in notes


def test_lift_waits_for_its_interval_and_outlasts_the_ending(page, visit, expect):
    worker = FakeWorker(checkout(lift=Lift(-0.576, None, None)))
    visit(worker)
    assert "57.6" not in page.inner_text("main")
    worker.publish(final(checkout(version=2), None))
    expect(page.locator(".headline")).to_contain_text("Final arm")
    assert "Lift over the holdout +41.0% +20.0% to +66.0%" in words(page.locator(".headline"))
    assert not re.search("next|yet|even at a weight", page.inner_text("main"))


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


def test_it_follows_an_experiment_from_before_its_start_to_its_deletion(page, visit, expect):
    worker = FakeWorker(view=View(waiting_for="the broker"))
    visit(worker)
    expect(page.locator("h1")).to_have_text("Waiting for the worker")
    expect(page.get_by_role("alert")).to_have_text("Not ready: the broker")
    worker.state = View()
    expect(page.locator("h1")).to_have_text("No experiments yet")
    worker.publish(decision("banner"))
    expect(page.locator("h1")).to_have_text("banner")
    worker.decisions = {}
    expect(page.locator("h1")).to_have_text("banner was deleted")


def test_it_tells_of_an_outage_of_kafka_and_a_restart_of_the_worker(page, expect, tmp_path):
    status = page.get_by_role("status")
    broker = Broker(tmp_path)
    with broker, Worker(broker.address, "ucb", shards=1) as worker:
        impressions, _ = create_inputs(broker.address, "ucb")
        with Writer(broker.address) as writer:
            writer.send(impressions, {"experiment": "banner", "arm": "a"})
        worker.wait_ready().wait_decision("banner")
        page.goto(worker.url)
        expect(page.locator("h1")).to_have_text("banner")
        expect(status).to_have_text("Live")

        broker.stop()
        expect(status).to_have_text("No Kafka")
        assert worker.get("/readyz")[0] == 200
        worker.kill()
        expect(status).to_have_text("Offline")
        worker.start()
        expect(status).to_have_text("Not ready", timeout=TIMEOUT_S * 1000)
        assert page.inner_text("h1") == page.inner_text("nav bdi") == "banner"
        broker.start()
        expect(status).to_have_text("Live", timeout=TIMEOUT_S * 1000)
        assert page.inner_text("h1") == "banner"


def split(version, first):
    arms = [arm("a", weight=first), arm("b", weight=1 - first)]
    return decision("banner", arms, version=version, time_ms=version * 10_000)


def test_the_chart_draws_steps_and_says_what_is_an_average(page, visit, expect, monkeypatch):
    monkeypatch.setattr("consumer.monitor.history.MAX_STEPS", 2)
    worker = FakeWorker(split(0, 0.9))
    visit(worker)
    for version, first in enumerate([0.5, 0.2, 0.32], 1):
        worker.publish(split(version, first))
        expect(page.locator(".legend b").first).to_have_text(f"{first:.1%}")
    assert words(page.locator(".legend")) == "Now a 32.0% b 68.0%"
    page.locator(".plot").hover(position={"x": 20, "y": 20})
    assert re.fullmatch(r"Average, \S+ to \S+ a 70.0% b 30.0%", words(page.locator(".legend")))
    corners = re.findall(r"([\d.]+) ([\d.]+)", page.locator(".plot path").first.get_attribute("d"))
    assert len(corners) == 12
    assert all(x == next_x or y == next_y for (x, y), (next_x, next_y) in pairwise(corners))


def test_it_can_be_used_by_keyboard_alone(page, visit, expect):
    worker = FakeWorker(decision("apron"), split(0, 0.9), decision("cart"))
    visit(worker)
    focused, press = page.locator(":focus"), page.keyboard.press
    expect(page.locator("h1")).to_have_text("apron")
    for _ in ["skip", "search", "apron", "banner"]:
        press("Tab")
    worker.publish(decision("about"))
    expect(page.get_by_role("link")).to_have_count(4)
    expect(focused).to_contain_text("banner")
    press("Enter")
    expect(page.locator("h1")).to_have_text("banner")

    worker.publish(split(1, 0.3))
    page.wait_for_selector(".plot")
    for key in ["Shift+Tab"] * 4 + ["Enter", "Tab"]:
        press(key)
    expect(focused).to_have_attribute("aria-valuetext", "Now: a 30.0%, b 70.0%")
    press("ArrowLeft")
    expect(focused).to_have_attribute("aria-valuetext", re.compile(r"At \S+: a 90.0%, b 10.0%"))
    expect(page.locator(".legend b")).to_have_text(["90.0%", "10.0%"])
    press("End")
    expect(page.locator(".when")).to_have_text("Now")


CUT_SHORT = """[...document.querySelectorAll('main :is(bdi, small, dd, .tag)')].filter(element => {
    const frame = element.closest('.scrolling table, .card, .figure, main').getBoundingClientRect();
    return element.getBoundingClientRect().right > frame.right + 1;
}).map(element => element.textContent)"""


@pytest.mark.parametrize(("width", "scheme"), [(320, "light"), (1280, "dark"), (1200, "light")])
def test_nothing_is_cut_short_and_axe_finds_no_fault(page, visit, expect, width, scheme):
    from axe_playwright_python.sync_playwright import Axe

    page.set_viewport_size({"width": width, "height": 800})
    page.emulate_media(color_scheme=scheme)
    worker = FakeWorker(checkout(), view=busy_worker().view())
    visit(worker)
    worker.publish(checkout(version=2, time_ms=1_800_000_009_000, winner=checkout().leader))
    page.wait_for_selector(".plot")
    assert page.evaluate("document.documentElement.scrollWidth") == width
    assert page.evaluate(CUT_SHORT) == []
    for outage, status in [(None, "Live"), ("cannot reach Kafka", "No Kafka")]:
        worker.state = View(outage=outage)
        expect(page.get_by_role("status")).to_have_text(status)
        results = Axe().run(page, options={"preload": False})
        assert results.response["passes"]
        assert not results.violations_count, results.generate_report()


def test_names_stay_text_and_fit_a_phone(page, visit):
    page.set_viewport_size({"width": 320, "height": 740})
    visit(busy_worker())
    for name in AWKWARD_NAMES:
        link = page.evaluate_handle(
            "name => [...document.querySelectorAll('nav bdi')].find(e => e.textContent === name)",
            name,
        )
        link.click()
        page.wait_for_function(
            "name => document.querySelector('h1').textContent === name", arg=name
        )
        assert page.text_content("h1") == page.text_content("#arms bdi") == name
        assert page.evaluate("document.documentElement.scrollWidth") == 320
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


def test_of_many_arms_the_heavy_and_the_exactly_named_come_first(page, visit, expect):
    arms = [arm(f"ad {i}", 5000 + i, weight=0.5 / 199) for i in range(199)]
    worker = FakeWorker(decision("ads", [*arms, arm("new", 10, 1, weight=0.5)]))
    visit(worker)
    names, search = page.locator("#arms bdi"), page.get_by_label("Find an arm")
    assert names.all_inner_texts()[:3] == ["ad 0", "new", "ad 198"]
    search.fill("AD 1")
    expect(names.first).to_have_text("ad 1")

    search.blur()
    worker.publish(decision("ads", version=2))
    expect(page.locator("#arms")).to_contain_text("No arm matches")
    search.fill("")
    expect(names).to_have_count(2)


def test_it_follows_the_colour_scheme(page, visit):
    visit(busy_worker())
    for scheme, on_light in [("light", True), ("dark", False)]:
        page.emulate_media(color_scheme=scheme)
        paper, ink = page.evaluate(
            """['backgroundColor', 'color'].map(
                 key => Number(getComputedStyle(document.body)[key].match(/\\d+/)[0]))"""
        )
        assert (paper - ink if on_light else ink - paper) > 200
