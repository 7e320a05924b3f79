"""The folders depend on one another in the order that docs/architecture.md gives."""

import re
import subprocess

import pytest
from harness import BINARY, ROOT

ROWS = [
    ["cli", "python"],
    ["server"],
    ["engine"],
    ["repository"],
    ["runtime"],
    ["imaging"],
    ["sharding"],
    ["backends", "model_loader", "io"],
    ["graph"],
    ["base"],
]
FOLDERS = [folder for row in ROWS for folder in row]
TRANSPORTS = re.compile(
    r"grpc|prometheus/exposer|prometheus-cpp-pull|sys/socket|(inference|large_image)\.pb"
)


def below(folder):
    row = next(i for i, row in enumerate(ROWS) if folder in row)
    return {other for row in ROWS[row + 1 :] for other in row}


def includes(folder):
    sources = [file for file in (ROOT / folder).rglob("*") if file.suffix in {".h", ".cpp", ".cu"}]
    assert sources
    for source in sources:
        for mark, name in re.findall(r'^\s*#\s*include (["<])(.+)[">]', source.read_text(), re.M):
            yield str(source.relative_to(ROOT)), name, mark == '"'


def test_every_folder_of_sources_has_a_row():
    built = re.findall(r"add_subdirectory\((\w+)\)", (ROOT / "CMakeLists.txt").read_text())
    assert set(built) - {"proto", "tests"} == set(FOLDERS)
    table = re.findall(r"^\| (`\w+/`.*?) \|", (ROOT / "docs/architecture.md").read_text(), re.M)
    assert [folder for cell in table for folder in re.findall(r"`(\w+)/`", cell)] == FOLDERS


@pytest.mark.parametrize("folder", FOLDERS)
def test_a_folder_includes_only_from_the_rows_below_it(folder):
    allowed = below(folder) | {folder}
    wrong = [
        (source, name)
        for source, name, is_ours in includes(folder)
        if is_ours and not name.endswith(".pb.h") and name.split("/")[0] not in allowed
    ]
    assert wrong == []


@pytest.mark.parametrize("folder", FOLDERS)
def test_a_folder_is_one_target_that_links_only_the_rows_below_it(folder):
    lists = (ROOT / folder / "CMakeLists.txt").read_text()
    assert f"add_library({folder}\n" in lists
    linked = re.search(rf"target_link_libraries\({folder}\s([^)]*)\)", lists)[1].split()
    assert set(linked) & set(FOLDERS) <= below(folder)


@pytest.mark.parametrize("folder", sorted(below("server")))
def test_only_the_server_includes_a_transport(folder):
    assert [found for found in includes(folder) if TRANSPORTS.search(found[1])] == []


def test_the_engines_tests_link_no_transport():
    def transports(program):
        libraries = subprocess.run(["ldd", program], capture_output=True, text=True, check=True)
        return [
            name for name in re.findall(r"(\S+) =>", libraries.stdout) if TRANSPORTS.search(name)
        ]

    assert transports(BINARY)
    assert transports(BINARY.with_name("engine_tests")) == []
