import os
import re
import shutil
import subprocess

import pytest
from planted import current

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)

# The page allows no script, so a frame around it takes the measurements.
FRAME = """<iframe src="report.html" width="{width}" height="800" onload="
const page = this.contentDocument, images = [...page.images];
document.title = [images.length, images.filter(each => each.naturalWidth).length, page.querySelectorAll('b').length,
  page.documentElement.scrollWidth <= {width}, page.body.innerText.includes('<b>Film</b>'),
  page.querySelector('h2').innerText].join('|')
"></iframe>"""


@pytest.fixture
def report(output):
    return output / "runs" / current(output)["run_id"] / "report.html"


def test_the_report_is_small_and_needs_nothing_else(report):
    text = report.read_text()
    assert len(text) < 500_000 and not re.search(r'(src|href)="(?!data:|#)', text)


@pytest.mark.skipif(CHROMIUM is None and "CI" not in os.environ, reason="Chromium is not installed")
@pytest.mark.parametrize("width", [380, 1280])
def test_in_a_browser_plots_load_titles_stay_text_and_nothing_overflows(report, tmp_path, width):
    frame = report.with_name("frame.html")
    frame.write_text(FRAME.format(width=width))
    as_root = ["--no-sandbox"] if os.geteuid() == 0 else []
    command = [
        CHROMIUM,
        *FLAGS.split(),
        *as_root,
        f"--user-data-dir={tmp_path}/profile",
        "--allow-file-access-from-files",
        "--dump-dom",
        frame.as_uri(),
    ]
    page = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    assert re.search("<title>(.*)</title>", page)[1] == "10|10|0|true|true|Published: all 7 checks passed"
