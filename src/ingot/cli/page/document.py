"""Lays out a profile as one HTML file, with no script and nothing to fetch."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from importlib import resources
from xml.etree.ElementTree import Element, tostring

from ingot.cli import output
from ingot.cli.page.elements import element
from ingot.cli.page.picture import picture
from ingot.cli.profiling import Report, Row
from ingot.codegen.llvm import machine
from ingot.codegen.llvm.code import Module

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_FUNCTION = re.compile(
    r"^\t\.type\t(\S+),[@%]function\n(.*?)^\.Lfunc_end", re.MULTILINE | re.DOTALL
)
_DIRECTIVE = re.compile(r"^\t\..*\n", re.MULTILINE)


def document(title: str, inputs: Sequence[str], report: Report) -> str:
    functions = [_functions(module) for module in report.modules]
    symbols = [(row.stage, _symbol(row, functions[row.stage])) for row in report.rows]
    listings = {symbol: f"code-{at}" for at, symbol in enumerate(dict.fromkeys(symbols))}
    panels = [
        _overview(report),
        *(_kernel(row, report, listings[key]) for row, key in zip(report.rows, symbols)),
        *(
            _listing(name, symbol, functions[stage][symbol])
            for (stage, symbol), name in listings.items()
        ),
    ]
    head = (
        element("meta", charset="utf-8"),
        element("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        element("meta", name="viewport", content="width=device-width"),
        element("title", f"{title} · ingot"),
        element("style", resources.files(__package__).joinpath("style.css").read_text()),
    )
    header = element("h1", title), element("p", ", ".join(inputs)), element("p", report.summary)
    body = (
        element("header", "", *header),
        element("nav", "", picture(report)),
        element("main", "", *panels),
    )
    page = element("html", "", element("head", "", *head), element("body", "", *body), lang="en")
    return "<!DOCTYPE html>\n" + tostring(page, "unicode", "html")


def _functions(module: Module) -> dict[str, str]:
    found = _FUNCTION.findall(machine.assembly(module))
    return {symbol: _DIRECTIVE.sub("", body).expandtabs() for symbol, body in found}


def _symbol(row: Row, functions: Iterable[str]) -> str:
    """A kernel with no function of its own is in the program's."""
    return row.site.symbol or next(name for name in functions if name.startswith("program"))


def _overview(report: Report) -> Element:
    headings = "Kernel", "Time", "Share", "Rate", "Reads", "Writes", "TensorFlow nodes"
    lines = [element("tr", "", *(element("th", heading) for heading in headings))]
    for row in sorted(report.rows, key=lambda row: -row.seconds):
        sizes = map(output.size, (row.read_bytes, row.written_bytes))
        cells = (
            output.duration(row.seconds),
            f"{report.share(row):.1%}",
            row.rate,
            *sizes,
            row.nodes,
        )
        lines.append(
            element("tr", "", element("td", "", _link(row)), *(element("td", x) for x in cells))
        )
    by_layer = element("h2", "Time by layer"), _layers(report)
    by_kernel = element("h2", "Time and memory by kernel"), element("table", "", *lines)
    plans = element("h2", "The plan"), *(element("pre", plan) for plan in report.plans)
    return element("section", "", *by_layer, *by_kernel, *plans, id="overview")


def _layers(report: Report) -> Element:
    lines = [element("tr", "", *(element("th", x) for x in ("Layer", "Time", "Share", "Kernels")))]
    for layer in report.layers:
        cells = layer.name, output.duration(layer.seconds), f"{report.share(layer):.1%}"
        links = [element("a", f"{x.number} ", href=f"#kernel-{x.number}") for x in layer.rows]
        lines.append(
            element("tr", "", *(element("td", x) for x in cells), element("td", "", *links))
        )
    return element("table", "", *lines)


def _link(row: Row) -> Element:
    return element("a", f"{row.number} {row.site.kind}", href=f"#kernel-{row.number}")


def _kernel(row: Row, report: Report, listing: str) -> Element:
    site = row.site
    facts = {
        "Time": f"{output.duration(row.seconds)}, {report.share(row):.1%} of the whole",
        "Rate": row.rate,
        "Runs": f"{site.runs:,.0f} in a call, over {output.count(site.tasks, 'task')}",
        "Reads": f"{output.size(row.read_bytes)}: {', '.join(map(str, site.inputs))}",
        "Writes": f"{output.size(row.written_bytes)}: {row.result}",
        "Loops": site.loops and f"{site.loops} (size/block; v is in vectors, + is summed)",
    }
    terms = [
        x for key, fact in facts.items() if fact for x in (element("dt", key), element("dd", fact))
    ]
    code = "The function that holds this kernel" if site.symbol else "Inlined in the main function"
    return _panel(
        f"kernel-{row.number}",
        f"Kernel {row.number}: {site.kind}",
        element("dl", "", *terms),
        element("h3", "TensorFlow nodes"),
        element("ul", "", *(element("li", origin) for origin in site.origins)),
        element("h3", "HLO"),
        element("pre", "\n".join(site.ops)),
        element("h3", "Assembly"),
        element("a", code, href=f"#{listing}", class_="assembly"),
    )


def _listing(name: str, symbol: str, assembly: str) -> Element:
    note = element("p", "This is the timed build, which also reads a counter around each kernel.")
    return _panel(name, f"Assembly of {symbol}", note, element("pre", assembly))


def _panel(name: str, title: str, *children: Element) -> Element:
    back = element("a", "← All kernels", href="#overview")
    return element("section", "", back, element("h2", title), *children, id=name)
