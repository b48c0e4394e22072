"""Compiles and runs callers of ahead-of-time builds, natively or in an emulator."""

import json
import platform
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]
STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic"]
BARE_CPP = ["-std=c++11", "-fno-exceptions", "-fno-rtti"]

on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="it needs an x86-64 host")


def published(name):
    folder = ROOT.parent / "shared" / "models" / name
    if not folder.exists():
        pytest.skip(f"{name} is not beside the checkout")
    return folder


def run(program, *arguments, stdin=None, folder=None):
    """The output of a program, which must succeed. The test is skipped if it is not installed."""
    if not isinstance(program, Path) and not shutil.which(program):
        pytest.skip(f"{program} is not installed")
    command = [str(x) for x in (program, *arguments)]
    ended = subprocess.run(command, input=stdin, capture_output=True, cwd=folder)
    assert ended.returncode == 0, (ended.stdout[-2000:] + ended.stderr).decode(errors="replace")
    return ended.stdout


def symbols(path, *flags):
    lines = run("llvm-nm", "--format=just-symbols", *flags, path).decode().splitlines()
    return {line for line in lines if line and not line.endswith(":")}


def program_output(folder, source, *arguments, language="c"):
    """Compile a program with every warning as an error, run it, and return what it prints."""
    path, executable = folder / f"main.{language}", folder / "main"
    path.write_text(source)
    compiler = ["gcc", "-std=c99"] if language == "c" else ["g++", *BARE_CPP]
    run(*compiler, *STRICT, f"-I{folder}", path, *arguments, "-o", executable)
    return run(executable).decode()


@dataclass
class Call:
    """A call of one C function. `like` has the types and shapes of its outputs."""

    function: str
    inputs: list
    like: list
    sizes: int | tuple = ()
    """What it takes before the arrays."""

    def __post_init__(self):
        self.sizes = self.sizes if isinstance(self.sizes, tuple) else (self.sizes,)


_PRELUDE = """
#include <stdlib.h>
/* Each array ends where the guard bytes begin, and starts at an awkward address. */
static char *take(size_t size) {
  char *memory = (char *)malloc(size + 80);
  memset(memory, 0x5a, size + 80);
  return memory + 8;
}
void *input(size_t size) {
  char *memory = take(size);
  if (fread(memory, 1, size, stdin) != size) exit(2);
  return memory;
}
static void guard(const void *memory, size_t size) {
  for (int at = -8; at < 64; ++at) {
    if (((const char *)memory)[at < 0 ? at : (long)size + at] != 0x5a) exit(3);
  }
}
"""


def called_from_c(builds, calls, compiler=("gcc",), emulator=()):
    """Make the calls in order from one C program, and return each one's outputs."""
    headers = {build.header.stem: build.header.read_text() for build in builds}
    lines = [*(f'#include "{build.header}"' for build in builds), _PRELUDE, "int main(void) {"]
    tails = {}
    for build, (name, header) in zip(builds, headers.items()):
        tail = "space"
        if f"{name}_reset" in header:
            lines.append(f"static {name}_variables {name}_state; {name}_reset(&{name}_state);")
            tail = f"&{name}_state, {tail}"
        if f"{name}_pool_create" in header:
            lines.append(f"ingot_pool *{name}_pool = {name}_pool_create();")
            tail += f", {name}_pool"
        tails |= dict.fromkeys(build.functions, tail)
    for call in calls:
        arrays = [f"input({x.nbytes})" for x in call.inputs]
        arrays += [f"take({x.nbytes})" for x in call.like]
        passed = [*map(str, call.sizes), *(f"a{n}" for n in range(len(arrays)))]
        lines += ["{", *(f"void *a{n} = {array};" for n, array in enumerate(arrays))]
        (build,) = (build for build in builds if call.function in build.functions)
        lines += [*_measured(build, call), "void *space = take(bytes);"]
        lines.append(
            f"if ({call.function}({', '.join(passed)}, {tails[call.function]}, NULL)) return 1;"
        )
        for n, like in enumerate(call.like, len(call.inputs)):
            lines.append(f"guard(a{n}, {like.nbytes}); fwrite(a{n}, 1, {like.nbytes}, stdout);")
        lines.append("guard(space, bytes); }")
    source, executable = (builds[0].header.parent / name for name in ("caller.c", "caller"))
    source.write_text("\n".join([*lines, "}", ""]))
    run(*compiler, "-std=c99", *STRICT, source, *(x.library for x in builds), "-o", executable)
    return _outputs(run(*emulator, executable, stdin=_inputs(calls)), calls)


def _measured(build, call):
    """Statements that find the `bytes` of workspace, and check the counts of the outputs."""
    if build.workspace_bytes is not None:
        yield f"const size_t bytes = {build.header.stem.upper()}_WORKSPACE_BYTES;"
    if call.sizes:
        struct, measure = (call.function.replace("_run", x, 1) for x in ("_sizes", "_measure"))
        sizes = ", ".join(map(str, call.sizes))
        yield f"{struct} needs; if ({measure}({sizes}, &needs)) return 4;"
        body = build.header.read_text().split(f"typedef struct {struct} ")[1].split(struct)[0]
        for field, like in zip(re.findall(r"(out_\w+);", body), call.like, strict=True):
            yield f"if (needs.{field}.count != {like.size}) return 5;"
        if build.workspace_bytes is None:
            yield "const size_t bytes = (size_t)needs.workspace_bytes;"


_JAVASCRIPT = """
const fs = require('fs'), input = fs.readFileSync(0), output = [];
let read = 0;
for (const call of JSON.parse(process.argv[1])) {
  const module = new WebAssembly.Module(fs.readFileSync(call.path));
  const model = new WebAssembly.Instance(module).exports;
  let top = model.__heap_base.value;
  const sizes = [...call.inputs, ...call.outputs, model[call.name + '_workspace_bytes']()];
  const places = sizes.map(size => (top += (size + 15) & ~15) - ((size + 15) & ~15));
  model.memory.grow(Math.ceil(top / 65536));
  const memory = new Uint8Array(model.memory.buffer);
  call.inputs.forEach((size, at) => memory.set(input.subarray(read, read += size), places[at]));
  if (model[call.name + '_run'](...call.sizes.map(BigInt), ...places, 0)) process.exit(1);
  places.slice(call.inputs.length, -1).forEach(
    (place, at) => output.push(memory.slice(place, place + call.outputs[at])));
}
process.stdout.write(Buffer.concat(output));
"""


def called_from_javascript(builds, calls):
    """As `called_from_c`, for WebAssembly modules with one signature and no variables."""
    paths = {build.functions[0]: build.library for build in builds}
    plan = [
        {
            "path": str(paths[call.function]),
            "name": call.function.removesuffix("_run"),
            "inputs": [x.nbytes for x in call.inputs],
            "outputs": [x.nbytes for x in call.like],
            "sizes": call.sizes,
        }
        for call in calls
    ]
    return _outputs(run("node", "-e", _JAVASCRIPT, json.dumps(plan), stdin=_inputs(calls)), calls)


def _inputs(calls):
    return b"".join(array.tobytes() for call in calls for array in call.inputs)


def _outputs(data, calls):
    results, offset = [], 0
    for call in calls:
        results.append([])
        for like in call.like:
            array = np.frombuffer(data, like.dtype, like.size, offset)
            results[-1].append(array.reshape(like.shape))
            offset += like.nbytes
    assert offset == len(data)
    return results


def assert_as_expected(calls, results, tolerance=1e-4):
    """Each call's outputs are close to its `like`."""
    for call, outputs in zip(calls, results, strict=True):
        for have, want in zip(outputs, call.like, strict=True):
            if want.dtype.kind in "fc":
                slack = tolerance * np.abs(want[np.isfinite(want)]).max(initial=0) + 1e-6
                np.testing.assert_allclose(have, want, rtol=0, atol=slack, err_msg=call.function)
            else:
                np.testing.assert_array_equal(have, want, err_msg=call.function)
