"""Reads tensors from a checkpoint: an index, and the shards of data beside it."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np

from ingot.errors import Error, UnsupportedError
from ingot.tf.formats import files, schema, sorted_table, tensors
from ingot.tf.formats.schema import Proto

Region = tuple[range, ...]
"""A box within a tensor: the indices that it covers in each dimension."""

# Small enough that each piece is still in cache when its checksum is taken.
_CHUNK_BYTES = 1 << 20


class Checkpoint:
    """A checkpoint named by its prefix, by any of its files, or by its folder."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.prefix = find_prefix(os.fspath(path))
        index = f"{self.prefix}.index"
        data = files.read_bytes(index)
        try:
            self._entries = sorted_table.read_table(data)
        except Error as error:
            raise Error(f"{index} is damaged: {error}") from None
        header = files.parse_binary(schema.BundleHeaderProto, self._entries.get(b"", b""), index)
        if header.endianness != 0:
            raise UnsupportedError(f"{index} was written on a big-endian machine")
        self._shard_count = header.num_shards

    def __contains__(self, key: str) -> bool:
        return bool(key) and key.encode() in self._entries

    def regions(self, key: str) -> list[Region]:
        """Return the parts in which a partitioned tensor is stored, in order."""
        entry = self._entry(key.encode(), key)
        shape = tensors.decode_static_shape(entry.shape)
        regions = [region_of(_extents(part), shape) for part in entry.slices]
        return sorted(regions, key=lambda region: [indices.start for indices in region])

    def read(self, key: str, extents: Sequence[tuple[int, int]] | None = None) -> np.ndarray:
        """Return a tensor, or the part at `extents`, in new aligned memory, with its sum checked.

        An extent is a start and a length, where a length of -1 means the whole dimension.
        """
        entry = self._entry(key.encode(), key)
        shape = tensors.decode_static_shape(entry.shape)
        whole = tuple(range(size) for size in shape)
        wanted = whole if extents is None else region_of(extents, shape)
        if not entry.slices:
            return _assemble(key, wanted, [(whole, self._read_entry(entry, key))])

        parts: dict[Region, np.ndarray] = {}
        for part in entry.slices:
            region = region_of(_extents(part), shape)
            if region in parts or (region != wanted and not _size(_overlap(region, wanted))):
                continue
            part_entry = self._entry(_slice_key(key, _extents(part)), key)
            parts[region] = array = self._read_entry(part_entry, key)
            if part_entry.dtype != entry.dtype or array.shape != tuple(map(len, region)):
                raise Error(f"a slice of {key!r} in {self.prefix} has the wrong type or shape")
        return _assemble(key, wanted, list(parts.items()))

    def _entry(self, stored_key: bytes, key: str) -> Proto:
        if not stored_key or stored_key not in self._entries:
            raise Error(f"the checkpoint {self.prefix} does not hold {key!r}")
        name = f"the entry for {key!r} in {self.prefix}.index"
        return files.parse_binary(schema.BundleEntryProto, self._entries[stored_key], name)

    def _read_entry(self, entry: Proto, key: str) -> np.ndarray:
        dtype, shape = tensors.decode_dtype(entry.dtype), tensors.decode_static_shape(entry.shape)
        if dtype in (tensors.RESOURCE, tensors.VARIANT):
            raise UnsupportedError(f"{key!r} in {self.prefix} is not a plain tensor")
        path = Path(f"{self.prefix}.data-{entry.shard_id:05}-of-{self._shard_count:05}")
        with files.opened(path) as file:
            try:
                if not 0 <= entry.offset <= entry.offset + entry.size <= path.stat().st_size:
                    raise Error("the file is cut short")
                file.seek(entry.offset)
                if dtype == tensors.STRING:
                    array, checksum = _read_strings(file.read(entry.size), shape)
                else:
                    array, checksum = _read_numbers(file, entry.size, shape, dtype)
                if sorted_table.mask(checksum) != entry.crc32c:
                    raise Error("the data is damaged, for it does not match its checksum")
            except Error as error:
                files.refuse_foreign(path)
                raise Error(f"cannot read {key!r} from {path}: {error}") from None
        return array


def region_of(extents: Sequence[tuple[int, int]], shape: tuple[int, ...]) -> Region:
    """Return the box that starts and lengths describe, which must lie within `shape`."""
    region = tuple(
        range(size) if length == -1 else range(start, start + length)
        for (start, length), size in zip(extents, shape)
    )
    inside = all(0 <= span.start <= span.stop <= size for span, size in zip(region, shape))
    if len(extents) != len(shape) or not inside:
        raise Error(f"the slice {list(extents)} does not fit a tensor of shape {list(shape)}")
    return region


def find_prefix(path: str) -> str:
    prefix = re.sub(r"\.(index|meta|data-\d+-of-\d+)$", "", path)
    for candidate in (path, prefix):
        if os.path.exists(f"{candidate}.index"):
            return candidate
    if os.path.isdir(path):
        return _prefix_in_folder(Path(path))
    if os.path.isfile(path) and prefix == path:
        files.refuse_foreign(Path(path))
        raise Error(
            f"{path} has no .index file beside it; if it is a checkpoint in the single-file format"
            " of TensorFlow 0.11, restore it and save it again with a later version"
        )
    raise Error(f"there is no checkpoint at {path}: {prefix}.index does not exist")


def _prefix_in_folder(folder: Path) -> str:
    indexes = sorted(folder.glob("*.index")) or sorted(folder.glob("variables/*.index"))
    prefixes = {
        index.name.removesuffix(".index"): str(index)[: -len(".index")] for index in indexes
    }
    if len(prefixes) == 1:
        return prefixes.popitem()[1]
    if not prefixes:
        raise Error(f"there is no checkpoint in {folder}: it holds no .index file")
    # A saver notes its latest checkpoint, often by a path from the machine that trained it.
    if (folder / "checkpoint").is_file():
        state = files.read_bytes(folder / "checkpoint")
        latest = files.parse(schema.CheckpointState, state, str(folder / "checkpoint"))
        if (name := re.split(r"[/\\]", latest.model_checkpoint_path)[-1]) in prefixes:
            return prefixes[name]
    raise Error(f"{folder} holds several checkpoints; name one of {', '.join(prefixes.values())}")


def _read_numbers(
    file: Any, size: int, shape: tuple[int, ...], dtype: np.dtype
) -> tuple[np.ndarray, int]:
    if size != math.prod(shape) * dtype.itemsize:
        raise Error(f"{size} bytes cannot hold {dtype}{list(shape)}")
    array = tensors.allocate(shape, dtype)
    memory = array.reshape(-1).view(np.uint8)
    checksum = 0
    for start in range(0, size, _CHUNK_BYTES):
        chunk = memory[start : start + _CHUNK_BYTES]
        if file.readinto(chunk) != len(chunk):
            raise Error("the file is cut short")
        checksum = google_crc32c.extend(checksum, chunk)
    if dtype == np.bool_:
        np.minimum(memory, 1, out=memory)
    return array, checksum


def _read_strings(data: bytes, shape: tuple[int, ...]) -> tuple[np.ndarray, int]:
    """Read the lengths, a four-byte sum of them, and then the strings."""
    lengths, position = tensors.read_lengths(data, math.prod(shape))
    strings = tensors.split_strings(data[position + 4 :], lengths)
    # The sum covers the lengths as fixed-width integers, not as they are stored.
    widened = b"".join(size.to_bytes(4 if size < 2**32 else 8, "little") for size in lengths)
    checksum = google_crc32c.extend(google_crc32c.value(widened), data[position:])
    return strings.reshape(shape), checksum


def _extents(part: Proto) -> list[tuple[int, int]]:
    return [(e.start, e.length if e.HasField("length") else -1) for e in part.extent]


def _overlap(first: Region, second: Region) -> Region:
    return tuple(range(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(first, second))


def _size(region: Region) -> int:
    return math.prod(map(len, region))


def _within(inner: Region, outer: Region) -> tuple[slice, ...]:
    return tuple(slice(a.start - b.start, a.stop - b.start) for a, b in zip(inner, outer))


def _assemble(key: str, wanted: Region, parts: list[tuple[Region, np.ndarray]]) -> np.ndarray:
    if len(parts) == 1 and parts[0][0] == wanted:
        return parts[0][1]
    overlaps = [_overlap(region, wanted) for region, _ in parts]
    # Counting first keeps the memory that a false shape can claim within what is really stored.
    if parts and sum(map(_size, overlaps)) == _size(wanted):
        result = tensors.allocate(tuple(map(len, wanted)), parts[0][1].dtype)
        covered = np.zeros(result.shape, bool)
        for overlap, (region, array) in zip(overlaps, parts):
            result[_within(overlap, wanted)] = array[_within(overlap, region)]
            covered[_within(overlap, wanted)] = True
        if covered.all():
            return result
    raise Error(f"the slices of {key!r} in the checkpoint overlap or leave a gap")


def _slice_key(key: str, extents: list[tuple[int, int]]) -> bytes:
    """Return the key of one slice of a tensor, in TensorFlow's order-preserving code."""
    # UTF-8 has no byte 0xFF, the other one that the code escapes.
    name = key.encode().replace(b"\x00", b"\x00\xff") + b"\x00\x01"
    rank = bytes([1, len(extents)]) if extents else b"\x00"
    return b"\x00" + name + rank + b"".join(_signed(n) for extent in extents for n in extent)


def _signed(number: int) -> bytes:
    """Encode a number in n bytes, of which the first n bits are flipped to give the length."""
    size = max(number, ~number).bit_length() // 7 + 1
    header = ((1 << size) - 1) << 7 * size
    return (number % (1 << 8 * size) ^ header).to_bytes(size, "big")
