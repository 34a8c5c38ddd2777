"""The reports as Chromium lays them out, from local files."""

import json
import re
import shutil
import subprocess

import pytest
from bs4 import BeautifulSoup

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not installed")

PHONE, DESKTOP = 340, 1100
# A frame stands in for the screen, since a window cannot be as narrow as a phone.
MEASURE = """<script>
function measure(frame) {
  const page = frame.contentDocument, images = [...page.images];
  const sign = frame.contentWindow.getComputedStyle(page.querySelector("#verdict h2"), "::before");
  return {
    name: frame.name, width: frame.clientWidth, needed: page.documentElement.scrollWidth,
    title: page.title, sign: sign.content,
    scales: images.map(image => image.clientWidth / image.naturalWidth),
    verdict: page.querySelector("#verdict").offsetTop,
  };
}
onload = () => {
  const frames = [...document.querySelectorAll("iframe")];
  document.body.textContent = JSON.stringify(frames.map(measure));
};
</script>"""


def chromium(folder, *arguments):
    offline = ["--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server"]
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-gpu"]
    local = ["--no-sandbox", "--allow-file-access-from-files", f"--user-data-dir={folder}/profile"]
    command = [CHROMIUM, "--headless", *offline, *quiet, *local, *arguments]
    return subprocess.run(command, capture_output=True, check=True, timeout=240).stdout


@pytest.fixture(scope="module")
def layouts(full_pages, awkward_pages, tmp_path_factory):
    folder = tmp_path_factory.mktemp("browser")
    pages = full_pages | {f"awkward {name}": page for name, page in awkward_pages.items()}
    frames = "".join(
        f'<iframe name="{name}" src="{page.path.as_uri()}" width="{width}"></iframe>'
        for name, page in pages.items()
        for width in (PHONE, DESKTOP)
    )
    (folder / "screens.html").write_text(MEASURE + frames)
    dom = chromium(folder, "--dump-dom", (folder / "screens.html").as_uri())
    measured = json.loads(BeautifulSoup(dom, "html.parser").body.text)
    assert len(measured) == 2 * len(pages)
    return measured


def test_nothing_scrolls_sideways(layouts):
    assert [each for each in layouts if each["needed"] > each["width"]] == []


def test_every_figure_loads_and_keeps_its_text_legible(layouts):
    for each in layouts:
        # A broken image has no natural width. At 0.8, 8-point text is 8.5 pixels.
        assert each["scales"]
        assert all(scale and 0.8 <= scale <= 1.3 for scale in each["scales"]), each


def test_the_verdict_is_on_the_first_screen_with_a_sign(layouts):
    for each in layouts:
        assert each["sign"].strip('"') in {"✓", "!", "✕", "\N{EN DASH}"}
        assert each["title"].startswith("rarecast: ")
        if each["width"] == DESKTOP and "awkward" not in each["name"]:
            assert each["verdict"] < 650


def test_it_prints_on_a_few_pages(full_pages, tmp_path):
    pdf = tmp_path / "report.pdf"
    chromium(tmp_path, f"--print-to-pdf={pdf}", full_pages["monitoring"].path.as_uri())
    assert 3 <= len(re.findall(rb"/Type\s*/Page\b", pdf.read_bytes())) <= 9
