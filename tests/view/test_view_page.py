"""The viewer's page in real Chromium."""

import csv
import http.client
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from helpers import python, wait_until
from PIL import Image
from playwright.sync_api import expect
from view.browsers import View, chromium
from view.sweeps import HOSTILE, SPIKE_STEP, SPIKY, write_run, write_sweep

import rllog

pytestmark = pytest.mark.extra

PATIENCE_MS = 60_000
expect.set_options(timeout=PATIENCE_MS)
# Chromium starts a video only once it is in view.
HAS_PLAYED = "(video) => { video.scrollIntoView(); return video.played.length; }"
# What Bokeh has been given to draw in a chart.
DRAWN = """(chart) => {
  const plot = Bokeh.index.roots.find((view) => chart.contains(view.el))?.model;
  if (!plot) return null;
  const [, lines, points] = plot.renderers.map((renderer) => renderer.data_source.data);
  return {
    x: [plot.x_range.start, plot.x_range.end],
    scale: plot.y_scale.type,
    lines: lines.ys.map((y) => [...y]),
    colours: lines.line_color,
    dashes: lines.line_dash.map(String),
    widths: lines.line_width,
    markers: points.marker.filter((marker) => marker !== "circle"),
  };
}"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    return write_sweep(tmp_path_factory.mktemp("sweep"))


@pytest.fixture(scope="module")
def view(sweep):
    with View(sweep) as server:
        yield server


@pytest.fixture
def page(browser):
    """It must raise nothing, break no rule of its policy, and ask nothing of another host."""
    context = browser.new_context(viewport={"width": 1200, "height": 700})
    context.set_default_timeout(PATIENCE_MS)
    opened, faults = context.new_page(), []
    local = ("http://127.0.0.1:", "file:", "data:", "blob:")
    opened.on("pageerror", faults.append)
    opened.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
    opened.on("request", lambda one: one.url.startswith(local) or faults.append(one.url))
    yield opened
    context.close()
    assert faults == []


def chart(page, name):
    """Once it is drawn."""
    found = page.get_by_role("application", name=name, exact=True)
    found.scroll_into_view_if_needed()
    expect(found.and_(page.locator("[aria-busy=false] .drawn"))).to_be_visible()
    return found


def drawn_when(found, condition):
    return wait_until(lambda: (drawn := found.evaluate(DRAWN)) and condition(drawn) and drawn)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).first.click()


def follow(page, name):
    page.get_by_role("link", name=name, exact=True).first.click()


def saved(page, kind):
    with page.expect_download() as download:
        press(page, f"Save as {kind}")
    return download.value.path()


def csv_rows(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_the_numbers_on_the_page_equal_those_of_compare(page, view, sweep):
    page.goto(view.url)
    expect(page.locator(".card h3")).to_have_text(["eval/return", "train/return", "train/loss"])
    expect(page.locator(".groups li")).to_have_text(["ppo6", "sac6"])
    assert view.token not in page.evaluate("location.href")
    page.get_by_label("Smoothing").select_option("5")
    page.get_by_label("Band").select_option("sem")
    table = rllog.compare(sweep, "eval/return", ["env", "algo"], band="sem", smooth=5)
    on_ant = [table[(table.env == "Ant") & (table.algo == algo)] for algo in ("ppo", "sac")]
    ant = chart(page, "eval/return on Ant")
    drawn_when(ant, lambda drawn: drawn["lines"] == [one.center.tolist() for one in on_ant])

    ant.press("ArrowRight")
    (row,) = on_ant[1][on_ant[1].step == 11_000].itertuples()
    expect(page.locator("#tooltip h4")).to_have_text("step 11,000")
    cells = ["sac", f"{row.center:.5g}", f"{row.low:.5g} to {row.high:.5g}", "n = 3"]
    expect(page.locator("#tooltip tr").first.locator("td")).to_have_text(cells)

    press(page, "Save")
    rows = [
        [row["task"], row["group"], *map(float, list(row.values())[3:])]
        for row in csv_rows(saved(page, "CSV"))
    ]
    assert rows == table.values.tolist()
    picture = np.array(Image.open(saved(page, "PNG")).convert("RGB"))
    right_panel = picture[100:400, 600:]
    assert (np.abs(right_panel - [0xD5, 0x5E, 0x00]).max(axis=2) < 30).sum() > 200
    command = f"rllog plot {sweep} eval/return --panel env --band sem --smooth 5 -o eval-return.pdf"
    expect(page.locator(".command")).to_have_text(command)


def test_from_a_band_to_its_seeds_and_from_a_spike_to_its_point(page, view):
    page.goto(f"{view.url}&search=loss")
    loss = chart(page, "train/loss on Ant")
    first = drawn_when(loss, lambda drawn: drawn["markers"] == ["triangle"])
    loss.click()
    expect(page.locator(".selection strong")).to_have_text("6 runs")
    seeds = drawn_when(loss, lambda drawn: len(drawn["lines"]) == 5)
    assert len(set(seeds["colours"][2:])) == 1 and seeds["colours"][2] in first["colours"]
    assert len(set(seeds["dashes"][2:])) == 3
    expect(page.locator(".selected-runs .run")).to_have_count(6)
    page.keyboard.press("Escape")
    drawn_when(loss, lambda drawn: len(drawn["lines"]) == 2)

    page.mouse.move(0, 0)
    loss.press("m")
    expect(page.locator("#tooltip")).to_contain_text(f"at step {SPIKE_STEP:,}{SPIKY}")
    loss.press("Enter")
    zoomed = drawn_when(
        loss, lambda drawn: len(drawn["lines"]) == 3 and max(drawn["lines"][2]) > 500
    )
    assert zoomed["x"][0] < SPIKE_STEP < zoomed["x"][1] < zoomed["x"][0] + 300

    page.go_back()
    drawn_when(loss, lambda drawn: drawn["x"] == first["x"])
    box = loss.bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + 100)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * 3 / 4, box["y"] + 100, steps=4)
    page.mouse.up()
    other = chart(page, "train/loss on Hopper")
    drawn_when(other, lambda drawn: 8000 < drawn["x"][0] < drawn["x"][1] < 17_000)
    expect(page.locator(".selection")).to_have_count(0)


def test_the_url_holds_the_view(page, view):
    page.goto(f"{view.url}&search=eval")
    page.get_by_label("Filter", exact=True).fill("seed<2")
    page.keyboard.press("Enter")
    press(page, "Remove env")
    expect(page.locator(".groups li")).to_have_count(4)
    page.get_by_label("Show Ant, ppo").uncheck()
    page.get_by_label("x axis").select_option("train/return")
    press(page, "Log y")
    press(page, "Enlarge")
    press(page, "Dark")
    bookmark = page.evaluate("location.href")
    page.goto("about:blank")
    page.goto(bookmark)
    expect(page.locator(".total")).to_have_text("8 of 12 runs")
    expect(page.locator("html")).to_have_attribute("data-theme", "dark")
    drawn = drawn_when(chart(page, "eval/return"), lambda drawn: len(set(drawn["colours"])) == 3)
    assert drawn["scale"] == "LogScale" and drawn["x"][1] < 200

    page.get_by_label("Filter", exact=True).fill("sead=1")
    page.keyboard.press("Enter")
    expect(page.locator("#state")).to_contain_text("Did you mean 'seed'?")
    press(page, "Clear the filter and the grouping")
    expect(page.locator(".total")).to_have_text("12 runs")


def test_the_table_sorts_filters_selects_and_compares(page, view, sweep):
    page.goto(f"{view.url}&tab=runs")
    names = page.locator("#runs td.name")
    expect(names).to_have_count(12)
    expect(page.locator("#runs th")).to_contain_text(["status", "progress", "algo", "eval/return"])
    expect(page.locator("#runs thead")).not_to_contain_text("key_of_all")
    page.keyboard.press("/")
    page.keyboard.type("hopper sac")
    page.get_by_title("eval/return").click()
    last = {run.name: run.scalars("eval/return").values[-1] for run in rllog.read_runs(sweep)}
    order = sorted((name for name in last if "Hopper/sac" in name), key=last.get, reverse=True)
    expect(names).to_have_text(order)
    for seed in (0, 2):
        page.get_by_label(f"Select Hopper/sac/{seed}").check()
    follow(page, "Compare")
    expect(page.locator("#story")).to_contain_text("Config: 1 of 4 differ")
    page.keyboard.press("Escape")
    follow(page, "Hopper/sac/1")
    expect(page.locator("#story")).to_contain_text("finished  step 20,000 of 20,000")


def test_from_the_best_setting_to_its_video(page, view):
    page.goto(f"{view.url}&tab=ranking")
    best = page.locator("#ranking tbody tr").first
    expect(best).to_contain_text("sac")
    colour = best.locator(".swatch").get_attribute("style")
    best.get_by_role("link", name="Media").click()
    video = page.locator("video")
    wait_until(lambda: video.evaluate(HAS_PLAYED))
    assert page.locator(".tile .swatch").first.get_attribute("style") == colour
    assert (
        page.locator(".groups li", has_text="sac").locator(".swatch").get_attribute("style")
        == colour
    )

    remark = page.locator(".tile", has_text="Ant/sac/1").locator("pre")
    frame = page.locator(".tile", has_text="Ant/sac/1").locator("img")
    expect(remark).to_have_text("Ant/sac/1 at 20000")
    latest = video.get_attribute("src")
    page.get_by_role("slider").press("ArrowLeft")
    expect(remark).to_have_text("Ant/sac/1 at 10000")
    expect(video).not_to_have_attribute("src", latest)
    frame.scroll_into_view_if_needed()
    wait_until(lambda: frame.evaluate("(image) => image.naturalWidth") == 10)
    heat = page.get_by_role("img", name="weights over time").first
    heat.scroll_into_view_if_needed()
    expect(heat.locator("canvas").first).to_be_visible()


def test_it_follows_points_names_runs_and_a_rewind_and_keeps_the_zoom(page):
    Path("logs").mkdir()
    with View("logs") as view:
        page.goto(f"{view.url}&zoom=2,50&smooth=1")
        expect(page.locator("#state")).to_contain_text("No runs in logs yet")
        with rllog.set_adapter("csv", "first") as run:
            run.log_hparams({"lr": 2})
            run.log_metrics({"return": np.arange(6.0)}, np.arange(6))
            state = run.state_dict()
            drawn_when(
                found := chart(page, "return"), lambda drawn: drawn["lines"] == [[2, 3, 4, 5]]
            )
            run.log_metrics({"return": 66, "loss": 1}, 6)
            drawn_when(found, lambda drawn: drawn["lines"] == [[2, 3, 4, 5, 66]])
            chart(page, "loss")
        with rllog.set_adapter("csv", "first", resume=True) as run:
            run.load_state_dict(state)
            run.log_scalar("return", -6, 6)
        drawn = drawn_when(found, lambda now: now["lines"] == [[2, 3, 4, 5, -6]] and now["markers"])
        assert drawn["x"] == [2, 50] and drawn["markers"] == ["diamond"]
        write_run("second", {"lr": 1})
        expect(page.locator(".groups .label")).to_have_text(["lr = 1", "lr = 2"])
        colours = drawn_when(found, lambda drawn: drawn["lines"][1:] == [[2, 3, 4, 5, -6]])[
            "colours"
        ]
        write_run("third", {"lr": 0})  # It comes first, and the others keep their colours.
        drawn_when(found, lambda drawn: drawn["colours"][1:] == colours)


def test_a_line_is_thin_where_runs_are_missing(page):
    for seed, length in enumerate((4, 8, 8)):
        with rllog.set_adapter("csv", f"seed{seed}") as run:
            run.log_hparams({"seed": seed})
            run.log_metrics({"return": np.full(length, 2.0 * seed)}, np.arange(length))
    with View("logs") as view:
        page.goto(view.url)
        drawn = drawn_when(chart(page, "return"), lambda drawn: drawn["widths"] == [1, 1.75])
    np.testing.assert_array_equal(drawn["lines"], [[2] * 4 + [3] * 4, [2] * 4 + [np.nan] * 4])


def test_it_says_when_the_server_is_away_and_recovers(page):
    write_run("run", {"seed": 0})
    banner = page.get_by_role("alert")
    with View("logs") as view:
        page.goto(view.address)
        expect(banner).to_contain_text("needs the viewer's token")
        page.goto(view.url)
        chart(page, "return")
    expect(banner).to_contain_text("does not answer")
    page.get_by_label("Smoothing").select_option("1")
    write_run("later", {"seed": 1}, value=lambda step: 3 * step)
    with View("logs", "--port", view.port, RLLOG_VIEW_TOKEN=view.token):
        expect(banner).to_be_empty()
        drawn_when(chart(page, "return"), lambda drawn: drawn["lines"][0][-1] == 58)
    with View("logs", "--port", view.port) as restarted:
        page.get_by_label("The viewer's URL").fill(restarted.url)
        expect(banner).to_be_empty()
        expect(page.get_by_label("Smoothing")).to_have_value("1")


def test_names_stay_text_and_an_unreadable_run_blanks_nothing(page):
    for seed, algo in enumerate((HOSTILE, "plain")):
        with rllog.set_adapter("csv", f"<b>{seed}") as run:
            run.log_hparams({HOSTILE: algo, "huge": 10**30 + seed})
            run.log_metrics({HOSTILE: np.arange(3.0)}, np.arange(3))
            run.log_text(HOSTILE, HOSTILE, 1)
    rllog.annotate(run.log_dir, tags=["<i>"], note=HOSTILE)
    (write_run("broken") / "rllog-notes.json").write_text("{")
    with View("logs") as view:
        page.goto(view.url)
        chart(page, HOSTILE).press("ArrowRight")
        expect(page.locator("#tooltip")).to_contain_text(HOSTILE)
        expect(page.locator(".notices")).to_contain_text("the run broken is left out")
        press(page, "Save")
        assert csv_rows(saved(page, "CSV"))[0]["group"] == f"'{HOSTILE}"
        press(page, "Close")
        for tab in ("Runs", "Ranking", "Media"):
            follow(page, tab)
            expect(page.locator(f"#{tab.lower()}")).to_contain_text(HOSTILE)
        expect(page.locator("#media pre")).to_have_text([HOSTILE] * 2)
        follow(page, "<b>1")
        expect(page.locator("#story")).to_contain_text(HOSTILE)
        assert page.locator("body").locator("img, b, i").count() == 0
        assert page.evaluate("window.hacked") is None


def test_below_the_path_of_a_proxy(page, view):
    class Proxy(BaseHTTPRequestHandler):
        def do_GET(self):
            if not self.path.startswith("/user/proxy/"):
                return self.send_error(404)
            body = self.rfile.read(int(self.headers["Content-Length"] or 0))
            server = http.client.HTTPConnection("127.0.0.1", view.port)
            server.request(self.command, self.path.removeprefix("/user/proxy"), body, self.headers)
            with server.getresponse() as answer:
                self.send_response_only(answer.status)
                for header in answer.getheaders():
                    self.send_header(*header)
                self.end_headers()
                return self.wfile.write(answer.read())

        do_POST = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            page.goto(
                f"http://127.0.0.1:{proxy.server_port}/user/proxy/#token={view.token}&tab=media"
            )
            image = page.locator("img").first
            image.scroll_into_view_if_needed()
            wait_until(lambda: image.evaluate("(image) => image.naturalWidth"))
        finally:
            proxy.shutdown()


def test_a_snapshot_opens_as_a_file(page, sweep):
    python("-m", "rllog", "view", sweep, "-o", "out", "--where", "env=Ant")
    page.goto(Path("out").rename("moved").joinpath("index.html").absolute().as_uri())
    expect(page.locator(".connection")).to_have_text("snapshot")
    table = rllog.compare(sweep / "Ant", "eval/return", "algo", smooth="2%")
    centers = [own.center.tolist() for _, own in table.groupby("algo")]
    found = chart(page, "eval/return")
    drawn_when(found, lambda drawn: drawn["lines"] == centers)
    page.locator(".groups li button").first.click()
    drawn_when(found, lambda drawn: len(drawn["lines"]) == 5)
    follow(page, "Runs")
    expect(page.locator("#runs td.name")).to_have_count(6)
    follow(page, "Ranking")
    page.locator("#ranking tbody tr").first.get_by_role("link", name="Media").click()
    expect(page.locator("#media pre").first).to_contain_text("Ant/sac/")
    wait_until(lambda: page.locator("video").evaluate(HAS_PLAYED))
