"""The manual's pages, and the code blocks in them."""

import re
import shlex
from textwrap import dedent

from tests.support.project import REPOSITORY

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]
_BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)


def blocks(page):
    """Each with its language."""
    return [(language, dedent(text)) for language, text in _BLOCK.findall(page.read_text())]


def prose(page):
    return _BLOCK.sub("", page.read_text())


def commands(text):
    """The lines of an `sh` block, each as its words."""
    return [shlex.split(line, comments=True) for line in text.splitlines()]
