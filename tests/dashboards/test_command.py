"""`farm dashboard`: its folder, its options and its server."""

import os
import signal
import subprocess
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from dashboards.server import serving
from farm.model.errors import UserError
from farm.workflows.dashboard import write_dashboard
from tests.support.commands import FARM, farm
from tests.support.comparisons import add_run, result


def test_a_build_removes_the_last_ones_files_and_no_others(tmp_path):
    site = tmp_path / "site"
    first = add_run(tmp_path / "one", [result()])
    write_dashboard(site, store=tmp_path / "one")
    (site / "fleet-notes.html").write_text("mine")
    assert (site / f"fleet-{first}.html").exists()
    write_dashboard(site, store=tmp_path / "empty")
    assert [file.name for file in site.glob("fleet-*")] == ["fleet-notes.html"]
    with pytest.raises(UserError, match="cannot write"):
        write_dashboard(site / "fleet-notes.html", store=tmp_path / "one")


def test_a_named_pair_counts_for_the_verdict_and_the_page_is_opened(tmp_path):
    ids = [add_run(tmp_path, [result(us=us)]) for us in (10.0, 20.0, 20.0)]
    browser = tmp_path / "browser"
    browser.write_text('#!/bin/sh\necho "$1" > opened\n')
    browser.chmod(0o755)
    options = "--store", tmp_path, "--compare", f"{ids[0]}..{ids[2]}", "--open"
    done = farm("dashboard", *options, cwd=tmp_path, env=os.environ | {"BROWSER": str(browser)})
    page = Path(done.stdout.strip())
    assert done.returncode == 0 and "Regressed: 1 case" in page.read_text()
    assert (tmp_path / "opened").read_text().strip() == page.as_uri()


@pytest.mark.parametrize(
    "options, words",
    [
        (["--compare", "latest"], "BASE..CANDIDATE"),
        (["--example", "--store", "x"], "leave out --store"),
        (["--port", "1"], "needs --serve"),
    ],
)
def test_options_that_make_no_sense_are_refused(tmp_path, options, words):
    done = farm("dashboard", *options, cwd=tmp_path)
    assert done.returncode == 2 and words in done.stderr and not list(tmp_path.iterdir())


def test_a_served_page_picks_up_new_runs(page, tmp_path):
    command = [*FARM, "dashboard", "--serve", "--port", "0"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as server:
        try:
            page.allowed += (address := server.stdout.readline().strip(),)
            assert address.startswith("http://127.0.0.1:")
            page.goto(address)
            expect(page.locator("h1")).to_have_text("No runs yet.")
            add_run(tmp_path / "farm-results", [result(outcome="crash")])
            expect(page.locator("h1")).to_contain_text("Failed: 1 case")
            page.goto("about:blank")
            server.send_signal(signal.SIGINT)
            assert server.wait(120) == 0
        finally:
            server.kill()


def test_the_server_gives_only_the_site_and_only_under_its_own_name(tmp_path):
    site = write_dashboard(tmp_path / "site", store=tmp_path).parent
    (site / "notes.txt").write_text("mine")
    with serving(site, 0) as address:
        port = urlsplit(address).port

        def status(path, host="localhost"):
            connection = HTTPConnection("127.0.0.1", port)
            connection.request("GET", path, headers={"Host": host})
            with connection.getresponse() as answer:
                return answer.status

        assert [status(path) for path in ("/", "/style.css?1", "/gone.html")] == [200, 200, 303]
        assert status("/notes.txt") == status("/../site/style.css") == 404
        assert status("/", "elsewhere.invalid") == 403
        with pytest.raises(UserError, match="--port 0"), serving(site, port):
            pass
