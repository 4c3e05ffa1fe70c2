"""Makes the "unique" symbols of a 64-bit ELF file weak, except the standard library's.

glibc binds a unique symbol to the first of its name in the process, even in a library that was loaded privately. So
two versions of protobuf would share their parsers' tables, and crash.
"""

import re
import struct
import sys
from pathlib import Path

SECTION = struct.Struct("<IIQQQQIIQQ")
DYNAMIC_SYMBOLS, WEAK, UNIQUE = 11, 2, 10
STANDARD = re.compile(rb"_Z(GV)?Z?N?K?S[tabsiod]")


def weaken(image: bytearray) -> None:
    start, count = struct.unpack_from("<Q12xH", image, 0x28)
    sections = list(SECTION.iter_unpack(image[start : start + count * SECTION.size]))
    for _, kind, _, _, offset, size, link, _, _, step in sections:
        if kind != DYNAMIC_SYMBOLS:
            continue
        names = sections[link][4]
        for symbol in range(offset, offset + size, step):
            name, info = struct.unpack_from("<IB", image, symbol)
            if info >> 4 == UNIQUE and not STANDARD.match(image, names + name):
                image[symbol + 4] = WEAK << 4 | info & 0xF


def main() -> None:
    for path in map(Path, sys.argv[1:]):
        image = bytearray(path.read_bytes())
        weaken(image)
        path.write_bytes(image)


if __name__ == "__main__":
    main()
