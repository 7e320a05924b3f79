"""Reads the manual's code blocks, headings and links."""

import re
import shlex
from typing import NamedTuple

from harness import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.M | re.S)


class Example(NamedTuple):
    language: str
    text: str


def examples(page):
    """In order: each command of a shell block, without its comment, and each other block whole."""
    for language, text in FENCED.findall(page.read_text()):
        if language != "sh":
            yield Example(language, text)
            continue
        for line in text.replace("\\\n", " ").splitlines():
            if words := shlex.split(line, comments=True):
                yield Example(language, shlex.join(words))


def prose(page):
    return FENCED.sub("", page.read_text())


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def relative_links(page):
    targets = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page)))
    return [target for target in targets if not re.match(r"[a-z]+:", target)]
