import json

import pytest

from tests.real.browser import chromium
from tests.replay import site
from tests.replay.site import HOSTILE, SECRET


@pytest.fixture(scope="module")
def browser():
    with chromium.start() as browser:
        yield browser


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    path = tmp_path_factory.mktemp("site") / "jobs.db"
    site.populate(path)
    site.populate(path, [site.hostile])
    return path


@pytest.fixture
def page(browser, cli, store, tmp_path):
    """Show the page of a job, or the summary, and return a function that finds elements."""

    def page(*job, source=store, width=1_000):
        ran = cli("replay", source, *job, "--html", "page.html")
        assert ran.returncode == 0, ran.stderr
        for kind in ("browser", "performance"):
            browser.get_log(kind)
        chromium.show(browser, tmp_path / "page.html", width)
        return lambda selector: browser.find_elements("css selector", selector)

    return page


def test_attempts_lie_on_a_time_axis(page):
    find = page("align")
    assert find("h1")[0].text.startswith("Job align succeeded on attempt 3")
    axis = find(".track.time")[0].rect
    seconds_per_pixel = 1_340 / axis["width"]
    bars = [bar.rect for bar in find(".track .ran")]
    starts = [(bar["x"] - axis["x"]) * seconds_per_pixel for bar in bars]
    assert starts == pytest.approx([60, 340, 860], abs=5)
    assert [bar["width"] * seconds_per_pixel for bar in bars] == pytest.approx(
        [150, 290, 480], abs=5
    )


def test_memory_asked_is_drawn_against_memory_used(page):
    find = page("align")
    gib_per_pixel = 24 / find(".track.memory")[0].rect["width"]
    for kind, sizes in [("asked", [6, 12, 24]), ("used", [6, 11.2, 15.3])]:
        drawn = [bar.rect["width"] * gib_per_pixel for bar in find(f".track .{kind}")]
        assert drawn == pytest.approx(sizes, abs=0.2)
    assert "Retry by rules[0]: memory 6 GiB x 2 = 12 GiB" in find(".decided")[0].text


def test_a_job_that_needs_a_look_opens_into_its_chart(page):
    find = page()
    assert find("h1")[0].text.startswith("7 jobs: 1 succeeded")
    assert not find(".jump")[0].is_displayed()
    find("details:has(.jump) summary")[0].click()
    assert find(".jump")[0].text == "jumped from 12 GiB to 48 GiB (x 4)"


def test_the_summary_draws_each_tools_request_against_its_peaks(page):
    find = page("--tool", "bwa")
    ticks = {tick.text: tick.rect["x"] for tick in find(".tools .ticks span")}
    doubling = ticks["8 GiB"] - ticks["4 GiB"]
    for kind, gib in [("asked", 6), ("used", 15.3)]:
        (bar,) = (bar.rect for bar in find(f".tools .track .{kind}"))
        drawn = 4 * 2 ** ((bar["x"] + bar["width"] - ticks["4 GiB"]) / doubling)
        assert drawn == pytest.approx(gib, rel=0.02)


def test_the_summary_draws_failures_over_time_and_the_worst_jobs(page):
    find = page("--tool", "bwa")
    columns = find(".failures .columns > div")
    failed = {
        n: it.get_attribute("title") for n, it in enumerate(columns) if it.get_attribute("title")
    }
    assert [(minute, words.split()[-2]) for minute, words in failed.items()] == [
        *[(3, "oom"), (7, "preempted"), (10, "oom")],
        *[(14, "preempted"), (21, "preempted"), (28, "preempted")],
    ]
    colours = {bar.value_of_css_property("background-color") for bar in find(".columns i")}
    assert len(colours) == 2
    assert [lane.is_displayed() for lane in find(".worst .lane.attempt")] == [True] * 7


def test_records_with_no_clock_times_are_laid_end_to_end(page, tmp_path):
    rows = ["task_id,name,status,exit,realtime", "1,x (1),FAILED,1,60s", "2,x (1),COMPLETED,0,3m"]
    (tmp_path / "trace.txt").write_text("".join(f"{row}\n" for row in rows).replace(",", "\t"))
    find = page("x (1)", source="trace.txt")
    first, second = (bar.rect for bar in find(".track .ran"))
    assert second["x"] == pytest.approx(first["x"] + first["width"], abs=1.5)
    assert second["width"] == pytest.approx(3 * first["width"], abs=4)
    assert "no clock times" in find(".axis")[0].text


@pytest.mark.parametrize("job", [[], [HOSTILE], ["fold"]], ids=["summary", "hostile", "secret"])
def test_a_page_is_self_contained_and_names_stay_text(page, browser, job):
    find = page(*job)
    logged = [json.loads(line["message"])["message"] for line in browser.get_log("performance")]
    requests = [
        m["params"]["request"]["url"] for m in logged if m["method"] == "Network.requestWillBeSent"
    ]
    assert [url for url in requests if not url.startswith("data:")] == [browser.current_url]
    assert browser.get_log("browser") == []
    assert find("script") == []
    assert SECRET not in browser.page_source
    assert ("<script>alert(1)</script>\\x1b[2J" in find("body")[0].text) == (job != ["fold"])


@pytest.mark.parametrize("job", [[], ["petabytes"], [HOSTILE]], ids=["summary", "job", "hostile"])
def test_a_page_fits_a_phone(page, browser, job):
    page(*job, width=360)
    assert browser.execute_script("return document.documentElement.scrollWidth") <= 360
