"""The relocations that LLVM writes for position-independent code, by ELF's numbers for them."""

from __future__ import annotations

import enum
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

Write = Callable[[bytearray, int, int], None]
"""Makes a place in an image refer to another. It raises `OverflowError` if that is out of reach."""


class Reach(enum.Enum):
    DIRECT = enum.auto()
    BRANCH = enum.auto()
    """To the symbol, or else to its stub."""
    SLOT = enum.auto()
    """To a pointer to the symbol, as in a global offset table."""


class Relocation(NamedTuple):
    reach: Reach
    write: Write


class Machine(NamedTuple):
    relocations: Mapping[int, Relocation]
    stub: bytes
    stub_relocations: Sequence[tuple[int, int, int]]
    """The offset, type and addend of each that makes the stub jump through its pointer."""


def _distance(image: bytearray, place: int, target: int) -> None:
    image[place : place + 4] = (target - place).to_bytes(4, "little", signed=True)


def _set_bits(image: bytearray, place: int, bits: int) -> None:
    instruction = int.from_bytes(image[place : place + 4], "little")
    image[place : place + 4] = (instruction | bits).to_bytes(4, "little")


def _signed(value: int, width: int) -> int:
    if not -(1 << width - 1) <= value < 1 << width - 1:
        raise OverflowError
    return value % (1 << width)


def _branch(image: bytearray, place: int, target: int) -> None:
    _set_bits(image, place, _signed((target - place) >> 2, 26))


def _page(image: bytearray, place: int, target: int) -> None:
    pages = _signed((target >> 12) - (place >> 12), 21)
    _set_bits(image, place, (pages & 3) << 29 | (pages >> 2) << 5)


def _within_page(unit: int) -> Write:
    return lambda image, place, target: _set_bits(image, place, target % 4096 // unit << 10)


_X86_64 = Machine(
    {
        2: Relocation(Reach.DIRECT, _distance),  # PC32
        4: Relocation(Reach.BRANCH, _distance),  # PLT32
        9: Relocation(Reach.SLOT, _distance),  # GOTPCREL
        41: Relocation(Reach.SLOT, _distance),  # GOTPCRELX
        42: Relocation(Reach.SLOT, _distance),  # REX_GOTPCRELX
        43: Relocation(Reach.SLOT, _distance),  # CODE_4_GOTPCRELX
    },
    bytes.fromhex("ff25 00000000"),  # jmp [rip + slot]
    [(2, 9, -4)],
)
_AARCH64 = Machine(
    {
        261: Relocation(Reach.DIRECT, _distance),  # PREL32
        275: Relocation(Reach.DIRECT, _page),  # ADR_PREL_PG_HI21
        277: Relocation(Reach.DIRECT, _within_page(1)),  # ADD_ABS_LO12_NC
        278: Relocation(Reach.DIRECT, _within_page(1)),  # LDST8_ABS_LO12_NC, and so on
        284: Relocation(Reach.DIRECT, _within_page(2)),
        285: Relocation(Reach.DIRECT, _within_page(4)),
        286: Relocation(Reach.DIRECT, _within_page(8)),
        299: Relocation(Reach.DIRECT, _within_page(16)),
        282: Relocation(Reach.BRANCH, _branch),  # JUMP26
        283: Relocation(Reach.BRANCH, _branch),  # CALL26
        311: Relocation(Reach.SLOT, _page),  # ADR_GOT_PAGE
        312: Relocation(Reach.SLOT, _within_page(8)),  # LD64_GOT_LO12_NC
    },
    bytes.fromhex("10000090 100240f9 00021fd6"),  # adrp x16, slot; ldr x16, [x16, slot]; br x16
    [(0, 311, 0), (4, 312, 0)],
)
MACHINES = {62: _X86_64, 183: _AARCH64}
