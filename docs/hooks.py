"""Fill the site with what is written elsewhere: the README, and each command's `--help`."""

import re
from pathlib import Path

from mkdocs.structure.files import File
from typer.testing import CliRunner

from rarecast.cli.arguments import app


def on_files(files, config):
    """Make the README the home page."""
    readme = Path(config.config_file_path).with_name("README.md").read_text("utf-8")
    files.append(File.generated(config, "index.md", content=readme.replace("](docs/", "](")))
    return files


def on_page_markdown(markdown, **_):
    """Put a command's help in place of `<!-- help: COMMAND -->`."""

    def help_text(marker):
        shown = CliRunner().invoke(app, [marker[1], "--help"], prog_name="rarecast")
        return f"```text\n{shown.output}```"

    return re.sub(r"<!-- help: (\w+) -->", help_text, markdown)
