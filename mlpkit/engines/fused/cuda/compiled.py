"""Compiling the kernels with no GPU present, to see what they need."""

import re
import subprocess
import tempfile
from typing import Any

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from mlpkit.engines.fused.cuda.cuts import Cut
from mlpkit.engines.fused.cuda.kernel import ALIGNED, constant, options
from mlpkit.engines.fused.cuda.layout import Layout

_WHOLE = {"labels": "*i32", "table": "*i32", "lists": "*i32", "orders": "*i32", "keys": "*i32"}
_WHOLE |= {"steps": "*i64", "L": "constexpr"}
_WHOLE |= dict.fromkeys(("longest", "epochs", "batch_size", "shuffle", "kept", "cells", "spare"), "i32")


def compile_for(function: Any, layout: Layout, cut: Cut, capability: int, dtype: str = "fp32") -> Any:
    signature = {name: _WHOLE.get(name, f"*{dtype}") for name in function.arg_names}
    aligned = {(place,): [["tt.divisibility", 16]] for place, name in enumerate(signature) if name in ALIGNED}
    source = ASTSource(function, signature, {"L": constant(layout)}, aligned)
    return triton.compile(source, GPUTarget("cuda", capability, 32), options(cut))


def resources(compiled: Any) -> dict[str, int]:
    """Registers a thread, bytes a thread spilled to its stack, and bytes of shared memory."""
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(compiled.asm["cubin"])
        file.flush()
        usage = subprocess.check_output(
            [triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True
        )
    found = dict(re.findall(r"(REG|STACK):(\d+)", usage))
    return {
        "registers": int(found["REG"]),
        "spilled": int(found["STACK"]),
        "shared": compiled.metadata.shared,
    }
