"""Compiling the work on a tile again, for one layout.

The source is the kernel's own, run on records whose sizes and choices are known. So short loops unroll, numbers
pass from layer to layer in registers, and the bits stay the same. The kernel calls it for tiles of the usual rows.
"""

import functools
import re
from dataclasses import dataclass
from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba.core.compiler_lock import global_compiler_lock

from mlpkit.engines.estimates import TAILORING_SECONDS
from mlpkit.engines.fused.cpu import online, passes
from mlpkit.engines.fused.cpu.layout import Layout
from mlpkit.engines.fused.cpu.records import FIXED
from mlpkit.engines.fused.cpu.staging import Count, Record, Variable, begin, staged
from mlpkit.engines.fused.cpu.values import BYTE, INT32, TARGET, Address, Matrix, Value, now, value

DEEPEST = 6  # Layers. Compiling more would be a long pause, deaf to Ctrl-C.
NAME = "tailored"
ARGUMENTS = [name + "'" * primes for primes in range(4) for name in ("job", "inputs", "order", "memory")]
SIGNATURE = ir.FunctionType(ir.VoidType(), [BYTE.as_pointer()] * len(ARGUMENTS))


@staged
def present(job: Record, *others: Record | Address) -> None:
    """Call the code at `job.tailored` with the `ARGUMENTS`. Primed ones are those of further members."""
    function = now.builder.inttoptr(job.tailored.ir, SIGNATURE.as_pointer())
    now.builder.call(function, [Address(one.ir, BYTE).ir for one in (job, *others)])


@dataclass
class Code:
    """For one layout: the seconds that tailoring would have saved so far and, once they would pay for it, the code."""

    forgone: float = 0.0
    address: int = 0
    engine: binding.ExecutionEngine | None = None  # The code lasts as long as this.


@functools.lru_cache(maxsize=128)
def _code(job: bytes, layers: bytes, held: int) -> Code:
    return Code()


def code_for(layout: Layout, held: int, rows: float) -> Code:
    """Before a thread, which has `held` members at a time, is shown that many `rows`."""
    code = _code(layout.job.tobytes(), layout.layers.tobytes(), held)
    code.forgone += rows * layout.row_saving
    depth = layout.job["depth"][0]
    if not code.address and depth <= DEEPEST and code.forgone >= TAILORING_SECONDS * depth**2:
        with global_compiler_lock:
            code.engine = code.engine or _compiled(_abreast(_written(layout), held))
            code.address = code.engine.get_function_address(NAME)
    return code


class _Grid(Matrix):
    """A matrix whose rows lie evenly, so that the compiler can tell which places are the same."""

    def __init__(self, start: Address, pitch: int) -> None:
        self.start, self.pitch = start, pitch

    def __add__(self, rows: Count) -> "_Grid":
        return _Grid(self[rows], self.pitch)

    def __getitem__(self, row: Count) -> Address:
        return self.start + row * self.pitch


class _Known(Record):
    """A record of which some `facts` are known, and whose `grids` have a start and a pitch. It joins its `array`."""

    def __init__(
        self,
        record: Record,
        facts: dict[str, int],
        grids: dict[str, tuple[Address, int]],
        array: list[Record],
    ) -> None:
        starts = {name: (Variable(Value(start.ir)), pitch) for name, (start, pitch) in grids.items()}
        vars(self).update(vars(record), starts=starts, array=array, item=len(array))
        vars(self).update({name: value(fact, record.place(name).element) for name, fact in facts.items()})
        array.append(self)

    def __add__(self, items: Count) -> Record:
        return self.array[self.item + value(items).known]

    def __getattr__(self, name: str) -> Any:
        if name not in self.starts:
            return super().__getattr__(name)
        start, pitch = self.starts[name]
        return _Grid(Address(start.get().ir, now.real), pitch)

    def __setattr__(self, name: str, new: Any) -> None:
        if name in self.starts:
            self.starts[name][0].set(Value(new.start.ir))
        else:
            super().__setattr__(name, new)


def _record(pointer: ir.Value, like: np.ndarray) -> Record:
    return Record(pointer, numba.typeof(like[0]))


def _written(layout: Layout) -> str:
    """The function in LLVM's language."""
    function = ir.Function(ir.Module(), SIGNATURE, NAME)
    for argument, name in zip(function.args, ARGUMENTS, strict=True):
        argument.name = name
        argument.add_attribute("noalias")
    begin(ir.IRBuilder(function.append_basic_block()), numba.from_dtype(layout.real), tailoring=True)
    job, memory, layers = layout.job[0], Address(function.args[3], now.real), list[Record]()

    def know(record: Record, item: np.void, array: list[Record], tables: set[str], **more: int) -> Record:
        """The `tables` lead to rows that lie elsewhere, or that another thread reads."""
        names = item.dtype.names or ()
        grids = {
            n: layout.grids.get(item[n]) for n in names if item[n].dtype == np.uint64 and n not in tables
        }
        size = layout.real.itemsize
        return _Known(
            record,
            {name: int(item[name]) for name in names if name in FIXED} | more,
            {name: (memory + grid[0] // size, grid[1] // size) for name, grid in grids.items() if grid},
            array,
        )

    first = _record(function.args[1], layout.layers)
    for index, layer in enumerate(layout.layers):
        shared = {"inbox", "outbox"} if job["paired"] else set()
        know(first + index, layer, layers, shared if index else {"values", "passed"})
    tile = {"rows": int(job["usual_rows"])}
    if job["batch_size"] <= job["tile"]:
        tile |= {"action": int(job["optimizer"]), "carried": 0}
    own = know(_record(function.args[0], layout.job), job, [], set(), **tile)
    (online if job["run"] else passes).present(own, layers[0], Address(function.args[2], INT32))
    now.builder.ret_void()
    return str(function.module)


def _abreast(text: str, held: int) -> str:
    """Follow each instruction with its like for each further member, which fills the waits of the first.

    Branches are the first member's, so none may depend on a member's own numbers.
    """

    def for_each(line: re.Match[str]) -> str:
        return "".join(re.sub(r'%"[^"]+', r"\g<0>" + "'" * primes, line[0]) for primes in range(held))

    return re.sub(r"^  (?!br |switch |ret ).*\n", for_each, text, flags=re.MULTILINE)


def _compiled(text: str) -> binding.ExecutionEngine:
    """Numba's own way takes twice as long, for passes that find nothing to do."""
    triple, cpu, features = TARGET
    machine = binding.Target.from_triple(triple).create_target_machine(cpu, features, jit=True)
    module = binding.parse_assembly(text)
    module.triple, module.data_layout = triple, str(machine.target_data)
    options = binding.create_pipeline_tuning_options(2)
    options.slp_vectorization = options.loop_vectorization = False
    builder = binding.create_pass_builder(machine, options)
    builder.getModulePassManager().run(module, builder)
    engine = binding.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    return engine
