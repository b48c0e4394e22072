"""Which instructions generated code may use."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ingot.hlo.types import DType

BASELINES = {"x86_64": "x86-64", "aarch64": "generic", "wasm32": "generic"}
"""The CPU whose code runs on all the others."""


@dataclass(frozen=True)
class InstructionSet:
    triple: str
    cpu: str
    """The CPU to tune for. Only `features` decides which instructions may be used."""
    features: frozenset[str]
    """The instruction-set extensions that are present, under LLVM's names."""

    @property
    def architecture(self) -> str:
        """`x86_64`, `aarch64` or `wasm32`."""
        return architecture_of(self.triple)

    @property
    def has_fma(self) -> bool:
        return "fma" in self.features or self.architecture == "aarch64"

    @property
    def converts_f16(self) -> bool:
        return "f16c" in self.features or self.architecture == "aarch64"

    @property
    def has_masks(self) -> bool:
        """Whether loads and stores of any element type take a lane mask at no cost."""
        return {"avx512f", "avx512vl", "avx512bw", "avx512dq"} <= self.features

    @property
    def byte_dot_inputs(self) -> frozenset[str]:
        """Which bytes, "signed" or "unsigned", an instruction multiplies by signed ones."""
        vnni = "avx512vnni" if self.has_masks else "avxvnni"
        kinds = {vnni: "unsigned", "i8mm": "unsigned", "dotprod": "signed"}
        return frozenset(kind for feature, kind in kinds.items() if feature in self.features)

    @property
    def has_short_dot(self) -> bool:
        """Whether one instruction gives the sum of two products of s16."""
        return self.architecture != "aarch64"

    @property
    def has_pair_dot(self) -> bool:
        """Whether one instruction adds two products of bf16 to an f32."""
        return self.has_masks and "avx512bf16" in self.features

    @property
    def pointer_bytes(self) -> int:
        return 4 if self.architecture == "wasm32" else 8

    @property
    def vector_bytes(self) -> int:
        return 64 if self.has_masks else 32 if "avx" in self.features else 16

    @property
    def registers(self) -> int:
        return 32 if self.has_masks or self.architecture == "aarch64" else 16

    def lanes(self, dtype: DType) -> int:
        return self.vector_bytes // dtype.itemsize


def architecture_of(triple: str) -> str:
    name = triple.split("-")[0]
    return {"arm64": "aarch64", "amd64": "x86_64"}.get(name, name)
