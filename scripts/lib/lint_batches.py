"""Joins sources into a few files for clang-tidy, which spends most of its time on headers.

Sources that share a folder and compiler options share a batch, so their private names must differ.
Writes the batches and their compile_commands.json, and prints the paths to lint.
"""

import argparse
import json
import re
from collections import defaultdict
from pathlib import Path

MOST_SOURCES = 16
# Clang cannot read GCC's precompiled headers.
PER_FILE_OPTIONS = re.compile(r" -include \S*cmake_pch\.hxx| -Winvalid-pch| -o \S+ -c \S+$")
# clang-tidy finds unused using-declarations and namespace aliases only in the main file, and
# Highway can include only one file again for each instruction set.
NEEDS_ITS_OWN_RUN = re.compile(
    r"^\s*(using (?!namespace |enum )[^=;]+;|namespace \w+ =|#define HWY_TARGET_INCLUDE)", re.M
)


def entry_for(path: Path, directory: str, command: str) -> dict[str, str]:
    return {"directory": directory, "command": f"{command} -c {path}", "file": str(path)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("database", type=Path, help="the build's compile_commands.json")
    parser.add_argument("folder", type=Path, help="where to write")
    parser.add_argument("sources", type=Path, nargs="+")
    arguments = parser.parse_args()
    entries = json.loads(arguments.database.read_text())
    commands = {Path(entry["file"]).resolve(): entry for entry in reversed(entries)}

    groups: dict[tuple[Path, str, str], list[Path]] = defaultdict(list)
    database = []
    for source in sorted(path.resolve() for path in arguments.sources):
        # The build leaves out a benchmark or two, which need no options but the usual.
        entry = commands.get(source, entries[0])
        command = PER_FILE_OPTIONS.sub("", entry["command"])
        if NEEDS_ITS_OWN_RUN.search(source.read_text()):
            database.append(entry_for(source, entry["directory"], command))
        else:
            groups[source.parent, entry["directory"], command].append(source)
    batches = [
        (directory, command, sources[first : first + MOST_SOURCES])
        for (_, directory, command), sources in groups.items()
        for first in range(0, len(sources), MOST_SOURCES)
    ]
    batches.sort(key=lambda batch: -sum(source.stat().st_size for source in batch[2]))

    arguments.folder.mkdir(parents=True, exist_ok=True)
    for number, (directory, command, sources) in enumerate(batches):
        path = arguments.folder.resolve() / f"batch{number}.cpp"
        lines = [f'#include "{file}"  // NOLINT(bugprone-suspicious-include)\n' for file in sources]
        path.write_text("".join(lines))
        database.append(entry_for(path, directory, command))
    (arguments.folder / "compile_commands.json").write_text(json.dumps(database))
    print(*(entry["file"] for entry in database), sep="\n")


if __name__ == "__main__":
    main()
