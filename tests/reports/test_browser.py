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
  const page = frame.contentDocument;
  const sign = frame.contentWindow.getComputedStyle(page.querySelector("#verdict h2"), "::before");
  const faults = [];
  for (const chart of page.querySelectorAll(".chart")) {
    const labels = [...chart.querySelectorAll(".plot span")].filter(label => label.offsetWidth);
    const edge = chart.getBoundingClientRect(), boxes = labels.map(l => l.getBoundingClientRect());
    boxes.forEach((a, i) => {
      const text = labels[i].textContent, cut = labels[i].scrollWidth > labels[i].clientWidth;
      if (cut && text.length < 19) faults.push(`cut: ${text}`);
      if (a.left < edge.left - 8 || a.right > edge.right + 8) faults.push(`outside: ${text}`);
      boxes.slice(0, i).forEach((b, j) => {
        if (a.left < b.right && b.left < a.right && a.top < b.bottom - 2 && b.top < a.bottom - 2)
          faults.push(`overlap: ${text}, ${labels[j].textContent}`);
      });
    });
  }
  return {
    name: frame.name, width: frame.clientWidth, needed: page.documentElement.scrollWidth,
    title: page.title, sign: sign.content,
    plots: [...page.querySelectorAll(".plot")].map(plot => plot.clientWidth), faults,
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


def test_every_figure_has_room_and_no_label_is_cut_or_covered(layouts):
    for each in layouts:
        assert each["plots"] and min(each["plots"]) > 130, each
        assert each["faults"] == [], each


def test_the_verdict_is_on_the_first_screen_with_a_sign(layouts):
    for each in layouts:
        assert each["sign"].strip('"') in {"✓", "!", "✕", "\N{EN DASH}"}
        assert each["title"].startswith("rarecast: ")
        if "awkward" not in each["name"] and (each["width"] == DESKTOP or each["name"] != "tables"):
            assert each["verdict"] < 650


@pytest.mark.slow
def test_it_prints_on_a_few_pages(full_pages, tmp_path):
    pdf = tmp_path / "report.pdf"
    chromium(tmp_path, f"--print-to-pdf={pdf}", full_pages["monitoring"].path.as_uri())
    assert 3 <= len(re.findall(rb"/Type\s*/Page\b", pdf.read_bytes())) <= 9
