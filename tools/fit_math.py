"""Fits the polynomials and tables of `ingot.codegen.math`, and writes its `coefficients.py`.

Run it from anywhere. It prints the error of each fit before the coefficients are rounded.
"""

from __future__ import annotations

import itertools
import subprocess
import textwrap
from collections.abc import Callable
from pathlib import Path

import numpy as np
from mpmath import mp, mpf

Function = Callable[[mpf], mpf]

OUTPUT = Path(__file__).parents[1] / "src/ingot/codegen/math/coefficients.py"
HEADER = '''"""Polynomials, lowest power first, and tables. Written by tools/fit_math.py."""

from fractions import Fraction

from ingot.hlo.types import f32, f64
'''
GRID_POINTS = 400
REMEZ_STEPS = 8


def minimax(
    function: Function, weight: Function, low: float, high: float, terms: int
) -> tuple[list[mpf], mpf]:
    """The polynomial of least greatest weighted error, by Remez's exchange, and that error."""
    angles = (mp.pi * (at + 0.5) / GRID_POINTS for at in range(GRID_POINTS))
    grid = [low + (mpf(high) - low) * (1 - mp.cos(angle)) / 2 for angle in angles]
    values, weights = [function(x) for x in grid], [abs(weight(x)) for x in grid]
    nodes = [int(GRID_POINTS * (at + 0.4) / (terms + 1)) for at in range(terms + 1)]
    for _ in range(REMEZ_STEPS):
        rows = [
            [*(grid[node] ** power for power in range(terms)), (-1) ** at / weights[node]]
            for at, node in enumerate(nodes)
        ]
        fit = list(mp.lu_solve(rows, [values[node] for node in nodes]))[:terms]
        errors = [
            (mp.fdot(fit, (x**power for power in range(terms))) - value) * scale
            for x, value, scale in zip(grid, values, weights)
        ]
        runs = itertools.groupby(range(GRID_POINTS), key=lambda at: errors[at] > 0)
        nodes = [max(run, key=lambda at: abs(errors[at])) for _, run in runs]
        while len(nodes) > terms + 1:
            nodes.pop(0 if abs(errors[nodes[0]]) < abs(errors[nodes[-1]]) else -1)
    return fit, max(map(abs, errors))


def listed(numbers: list[mpf], dtype: str) -> str:
    kind = np.float32 if dtype == "f32" else np.float64
    return f"({', '.join(str(kind(float(number))) for number in numbers)},)"


def definition(name: str, text: str, meaning: str) -> str:
    code = textwrap.fill(f"{name} = {text}", 100, subsequent_indent="    ", break_on_hyphens=False)
    return f'{code}\n"""{meaning}"""\n'


def polynomials(
    name: str,
    meaning: str,
    function: Function,
    weight: Function,
    **fits: tuple[float, float, int],
) -> str:
    """Define a polynomial for each type, from its interval and its number of terms."""
    entries = []
    for dtype, (low, high, terms) in fits.items():
        fit, error = minimax(function, weight, low, high, terms)
        print(f"{name:16} {dtype} {float(error):.1e}")
        entries.append(f"{dtype}: {listed(fit, dtype)}")
    return definition(name, f"{{{', '.join(entries)}}}", meaning)


def odd_polynomials(name: str, function: Function, **fits: tuple[float, int]) -> str:
    """The same for a function that is odd and has slope 1 at 0, from the greatest argument."""
    return polynomials(
        name,
        f"{name.lower()}(x) = x + x^3 P(x^2)",
        lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z,
        lambda z: z * mp.sqrt(z) / function(mp.sqrt(z)),
        **{dtype: (0, limit**2, terms) for dtype, (limit, terms) in fits.items()},
    )


def exponentials() -> list[str]:
    half = 0.3467  # A little over log(2) / 2.
    quotient, weight = (lambda r: mp.expm1(r) / r), (lambda r: r / mp.exp(r))
    return [
        polynomials(
            "EXP", "exp(r) = 1 + r P(r)", quotient, weight,
            f32=(-half, half, 5), f64=(-half, half, 11),
        ),
        polynomials(
            "EXP_WIDE", "The same up to log(2).", quotient, weight,
            f32=(-half, 2 * half, 6), f64=(-half, 2 * half, 12),
        ),
        polynomials(
            "EXP_NEAR", "The same between the entries of a table.", quotient, weight,
            f32=(-half / 32, half / 32, 2), f64=(-half / 16, half / 16, 6),
        ),
        polynomials(
            "EXPM1", "expm1(r) = r + r^2 P(r)",
            lambda r: (mp.expm1(r) - r) / r**2, lambda r: r**2 / mp.expm1(r),
            f32=(-half, half, 5), f64=(-half, half, 11),
        ),
        polynomials(
            "COTH", "r / tanh(r) = 1 + r^2 P(r^2)",
            lambda z: (mp.sqrt(z) * mp.coth(mp.sqrt(z)) - 1) / z, lambda z: z,
            f32=(0, 0.25**2, 2), f64=(0, (half / 2) ** 2, 5),
        ),
        odd_polynomials("SINH", mp.sinh, f32=(1, 3), f64=(1, 7)),
    ]  # fmt: skip


def logarithm_table() -> list[str]:
    """Reciprocals of 1 + i / 15, each moved until its logarithm is very nearly a float32.

    Just under 1 the result is an entry less the rounded log(2), so upper entries share its error.
    """
    reciprocals, logarithms = [1.0], [0.0]
    for at in range(1, 15):
        centre = np.float32(1 / (1 + at / 15)).view(np.int32)
        nearby = (centre + np.arange(-2000, 2000, dtype=np.int32)).view(np.float32).astype(float)
        exact = -np.log(nearby) + (at > 6) * (float(np.float32(np.log(2))) - np.log(2))
        best = np.argmin(np.abs(exact - exact.astype(np.float32)))
        reciprocals.append(nearby[best])
        logarithms.append(exact[best])
    return [
        definition(
            "LOG_RECIPROCALS", listed([*reciprocals, 0.5], "f32"), "About 1 / (1 + i / 15)."
        ),
        definition("LOG_VALUES", listed([*logarithms, mp.ln2], "f32"), "Minus their logarithms."),
    ]


def logarithms() -> list[str]:
    limit = 0.1716**2
    return [
        polynomials(
            "LOG", "log((1 + s) / (1 - s)) = 2 s + s^3 P(s^2)",
            lambda z: 2 * (mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 1) / z, lambda z: z / 2,
            f32=(0, limit, 3), f64=(0, limit, 8),
        ),
        polynomials(
            "LOG_NEAR", "log(1 + r) = r + r^2 P(r) between the entries of the table below.",
            lambda r: (mp.log1p(r) - r) / r**2, lambda r: r,
            f32=(-1 / 31, 1 / 30, 3),
        ),
        *logarithm_table(),
    ]  # fmt: skip


def error_function_table() -> str:
    """The first piece passes through 0 and the last is 1, so that both ends are exact."""
    first, _ = minimax(lambda r: mp.erf(r) / r, lambda r: 1, 0, 1 / 16, 4)
    pieces = [[0, *first]]
    for centre in (mpf(at) / 8 for at in range(1, 31)):
        shifted = lambda r, centre=centre: mp.erf(centre + r)  # noqa: E731
        pieces.append(minimax(shifted, lambda r, f=shifted: 1 / f(r), -1 / 16, 1 / 16, 5)[0])
    pieces.append([1, 0, 0, 0, 0])
    text = f"({', '.join(listed(list(row), 'f32') for row in zip(*pieces))})"
    return definition("ERF_PIECES", text, "erf(i / 8 + r) is the sum of [k][i] r^k.")


def error_functions() -> list[str]:
    def scaled_erfc(u: mpf) -> mpf:
        x = 2 * u / (1 - u)
        return mp.erfc(x) * mp.exp(x * x) / (1 - u)

    return [
        polynomials(
            "ERF", "4 - 4 erfc(x)^(1/4) = x + x P(x) until erf rounds to 1.",
            lambda x: 4 * (1 - mp.erfc(x) ** 0.25) / x - 1,
            # The true power is 3/4. A lesser one favours the far end, which must give exactly 1.
            lambda x: x * mp.erfc(x) ** 0.68 / mp.erf(x),
            f32=(0, 4.2, 10), f64=(0, 6.2, 27),
        ),
        polynomials(
            "ERFC", "erfc(x) = exp(-x^2) (1 - u) (1 + u P(u)), where u = x / (x + 2).",
            lambda u: (scaled_erfc(u) - 1) / u, lambda u: u / scaled_erfc(u),
            f32=(0, 9.3 / 11.3, 8), f64=(0, 26.7 / 28.7, 25),
        ),
        error_function_table(),
    ]  # fmt: skip


def trigonometry() -> list[str]:
    return [
        odd_polynomials("SIN", mp.sin, f32=(1.576, 4), f64=(1.571, 8)),
        odd_polynomials("ATAN", mp.atan, f32=(1, 8), f64=(1, 20)),
    ]


def fraction(name: str, value: mpf, bits: int) -> str:
    digits = "\n    ".join(f'"{line}"' for line in textwrap.wrap(f"{int(value * 2**bits):x}", 80))
    return f"{name} = Fraction(int(\n    {digits}, 16), 1 << {bits})\n"


def main() -> None:
    with mp.workprec(1400):
        constants = [fraction("LN2", +mp.ln2, 160), fraction("PI", +mp.pi, 1264)]
    mp.dps = 70
    fits = [*exponentials(), *logarithms(), *error_functions(), *trigonometry()]
    OUTPUT.write_text("\n".join([HEADER, *constants, "# fmt: off", *fits]))
    subprocess.run(["ruff", "format", OUTPUT], check=True)


if __name__ == "__main__":
    main()
