"""Read the manual's code blocks, and follow a page as a reader would.

`python pages.py PAGE...` runs each page's shell and Python blocks in order, in an empty folder,
with the rarecast that this interpreter has installed. A `text` block is what the block before it
must print, numbers aside. The file imports nothing of the checkout, so it can check a wheel.
"""

import contextlib
import io
import os
import re
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

# Whoever calls `follow` has installed the package, which is what this block does.
INSTALLING = "pip install ."


def blocks(page, languages):
    """Each fenced block's language and text. Blank lines lead it, for the line in a traceback."""
    text = page.read_text("utf-8")
    fences = re.finditer(rf"^( *)```({languages})\n(.*?)^\1```", text, re.MULTILINE | re.DOTALL)
    return [(f[2], "\n" * text.count("\n", 0, f.start(3)) + textwrap.dedent(f[3])) for f in fences]


def follow(page):
    """Run a page in the working folder."""
    namespace, printed = {"__name__": "__main__"}, ""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for language, block in blocks(page, "sh|python|text"):
        if language == "text":
            for line in block.splitlines():
                assert _form(line) in _form(printed), f"{page} shows {line!r}, not in:\n{printed}"
        elif language == "python":
            with contextlib.redirect_stdout(io.StringIO()) as output:
                exec(compile(block, page, "exec"), namespace)
            print(printed := output.getvalue())
        elif block.strip() != INSTALLING:
            settings = os.environ | {"PATH": path, "COLUMNS": "120"}
            ran = subprocess.run(["sh", "-ec", block], env=settings, stdout=subprocess.PIPE)
            print(printed := ran.stdout.decode(), flush=True)
            ran.check_returncode()


def _form(text):
    """Without its numbers and its layout, which may differ between machines."""
    return " ".join(re.sub(r"\d[\d,.]*", "0", text).split())


if __name__ == "__main__":
    for given in [Path(name).resolve() for name in sys.argv[1:]]:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            follow(given)
