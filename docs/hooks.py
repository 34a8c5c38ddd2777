"""Fill the site with what is written elsewhere: the README, and each command's `--help`."""

import re
from pathlib import Path

from mkdocs.structure.files import File
from typer.testing import CliRunner

from rarecast.cli.arguments import app

ROOT = Path(__file__).parents[1]


def on_files(files, config):
    """Make the README the home page."""
    readme = (ROOT / "README.md").read_text("utf-8")
    files.append(File.generated(config, "index.md", content=readme.replace("](docs/", "](")))
    return files


def on_page_markdown(markdown, **_):
    """Put a command's help in place of `<!-- help: COMMAND -->`, and choose classes' members."""

    def help_text(marker):
        shown = CliRunner().invoke(app, [marker[1], "--help"], prog_name="rarecast")
        return f"```text\n{shown.output}```"

    with_help = re.sub(r"<!-- help: (\w+) -->", help_text, markdown)
    return re.sub(r"^::: \S+\.([A-Z]\w+)$", _public_members, with_help, flags=re.MULTILINE)


def _public_members(directive):
    """Show the members of a class that are promised, and none that is for rarecast's own use."""
    pinned = (ROOT / "tests/compatibility/surface.txt").read_text("utf-8")
    members = dict.fromkeys(re.findall(rf"^{directive[1]}\.(\w+)", pinned, re.MULTILINE))
    return f"{directive[0]}\n    options: {{ members: [{', '.join(members)}] }}"
