"""Keeps a wheel's libraries apart from the copies that other Python packages bring.

auditwheel only renames libraries, and leaves the C++ library to the host. Ours is newer than most
hosts', and two of them in one process crash unless they share no symbol.
"""

import itertools
import struct
import subprocess
from pathlib import Path

# Each pair has the same ELF hash, so the tables of versions stay valid.
OTHER_VERSION_NAMES = {b"\0GLIBCXX_": b"\0GLIBDHX_", b"\0CXXABI_": b"\0DHXABI_"}
SHT_DYNSYM = 11
STB_GLOBAL, STB_GNU_UNIQUE = 1, 10


def with_private_symbols(original: bytes) -> bytes:
    """The loader binds a unique symbol across the whole process, whatever its version."""
    for name, other in OTHER_VERSION_NAMES.items():
        original = original.replace(name, other)
    elf = bytearray(original)
    first_header, header_size, headers = struct.unpack_from("<40xQ10xHH", elf)
    for header in range(first_header, first_header + headers * header_size, header_size):
        kind, start, size, step = struct.unpack_from("<4xI16xQQ16xQ", elf, header)
        for info in range(start + 4, start + size, step) if kind == SHT_DYNSYM else ():
            if elf[info] >> 4 == STB_GNU_UNIQUE:
                elf[info] = STB_GLOBAL << 4 | elf[info] & 0xF
    return bytes(elf)


def make_private(files: list[Path], libraries: list[Path], patchelf: Path) -> None:
    """`libraries` are those among the files that are loaded by name. They get other names."""
    names = {file.name: file.name.replace(".so", "-convserve.so", 1) for file in libraries}
    for file in files:
        file.write_bytes(with_private_symbols(file.read_bytes()))
        needed = subprocess.check_output([patchelf, "--print-needed", file], text=True).split()
        changes = [("--replace-needed", name, names[name]) for name in needed if name in names]
        if changes:
            subprocess.check_call([patchelf, *itertools.chain(*changes), file])
        if file.name in names:
            subprocess.check_call([patchelf, "--set-soname", names[file.name], file])
            file.rename(file.with_name(names[file.name]))
