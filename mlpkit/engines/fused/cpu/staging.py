"""Loops, branches and functions over `values`, and the way to call them from Numba.

A loop is a generator that yields once for each copy of its body that the kernel needs.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from mlpkit.engines.fused.cpu.values import (
    BYTE,
    INT32,
    INT64,
    VECTOR_BYTES,
    Address,
    Matrix,
    Value,
    maximum,
    minimum,
    now,
    value,
)
from mlpkit.engines.memory import LINE

Count = Value | int  # An int is known while compiling, and gets code of its own.
MOST_TURNS, MOST_UNROLLED = 12, 48  # Of a loop worth unrolling: its turns, and their loads and stores in all.
_ELEMENTS = {
    types.int32: INT32,
    types.int64: INT64,
    types.float32: ir.FloatType(),
    types.float64: ir.DoubleType(),
}


class Variable:
    """A value that a loop or branch may replace."""

    def __init__(self, first: Value) -> None:
        self.slot = Address(cgutils.alloca_once(now.builder, first.ir.type), first.ir.type)
        self.get, self.set = self.slot.load, self.slot.store
        self.set(first)

    def add(self, more: Count) -> None:
        self.set(self.get() + more)


class Record:
    """An item of a NumPy structured array. A uint64 field is the address of a Matrix."""

    def __init__(self, pointer: ir.Value, kind: types.Record) -> None:
        vars(self).update(ir=Address(pointer, BYTE).ir, kind=kind)

    def __add__(self, items: Count) -> "Record":
        return Record((Address(self.ir, BYTE) + items * self.kind.size).ir, self.kind)

    def __getattr__(self, name: str) -> Any:
        if self.kind.typeof(name) == types.uint64:
            return Matrix(self.place(name).view(BYTE.as_pointer()).load().ir)
        return self.place(name).load()

    def __setattr__(self, name: str, new: Count | Matrix) -> None:
        self.place(name).store(Value(new.ir) if isinstance(new, Matrix) else value(new))

    def place(self, name: str) -> Address:
        return (Address(self.ir, BYTE) + self.kind.offset(name)).view(
            _ELEMENTS.get(self.kind.typeof(name), INT64)
        )


Argument = Value | Address | Matrix | Record


def when(condition: Value) -> Iterator[None]:
    """One branch: `for _ in when(condition)`."""
    return (None for holds in either(condition) if holds)


def either(condition: Value) -> Iterator[bool]:
    """Both branches: `for holds in either(condition)`."""
    if condition.known is not None:
        yield bool(condition.known)
        return
    with now.builder.if_else(condition.ir) as branches:
        for holds, branch in zip((True, False), branches, strict=True):
            with branch:
                yield holds


def cases(chosen: Value, options: Sequence[int]) -> Iterator[int]:
    """A branch for each option. `chosen` must be one of them."""
    if chosen.known is not None:
        yield chosen.known
        return
    builder = now.builder
    *branches, after = (builder.append_basic_block() for _ in range(len(options) + 1))
    switch = builder.switch(chosen.ir, branches[-1])
    for option, branch in zip(options, branches, strict=True):
        switch.add_case(option, branch)
        builder.position_at_end(branch)
        yield option
        builder.branch(after)
    builder.position_at_end(after)


def loop(stop: Count, step: int = 1, first: Count = 0) -> Iterator[Count]:
    for at, _ in blocks(stop, (step,), first=first):
        yield at


def unrolled(stop: Value, first: int = 0) -> Iterator[Count]:
    """A loop, or if `stop` is known, a copy of the body for each turn."""
    return loop(stop, first=first) if stop.known is None else map(value, range(first, stop.known))


def pieces(total: Value, most: Count, first: Count = 0) -> Iterator[tuple[Value, Value]]:
    """From `first` to `total` in pieces of `most` and a last of the rest, yielding (start, size)."""
    size, length = value(most).known, (total - first).known
    if size and length is not None:
        yield from ((value(at), value(size)) for at, _ in blocks(total, (size,), first=first))
        yield from [(total - length % size, value(length % size))] * bool(length % size)
        return
    at = Variable(value(first))
    for _ in repeat(lambda: at.get() < total):
        start = at.get()
        yield start, minimum(total - start, most)
        at.add(most)


def repeat(condition: Callable[[], Value], turns: int = 0) -> Iterator[None]:
    """A while loop. If its `turns` are known, and come to little code, LLVM unrolls them."""
    builder = now.builder
    test, body, after = (builder.append_basic_block() for _ in range(3))
    builder.branch(test)
    builder.position_at_end(test)
    builder.cbranch(condition().ir, body, after)
    builder.position_at_end(body)
    before = now.work
    yield
    work = now.work - before
    whole = 0 < turns <= MOST_TURNS and turns * work <= MOST_UNROLLED
    now.work += (turns - 1) * work if whole else MOST_UNROLLED
    builder.branch(test).set_metadata("llvm.loop", _hints(builder.module, whole))
    builder.position_at_end(after)


def blocks(
    total: Count, sizes: Sequence[int], even: bool = False, first: Count = 0
) -> Iterator[tuple[Count, int]]:
    """From `first` to `total` in the largest blocks that fit, yielding (start, size). The last size must fit exactly.

    With `even`, a large block is passed over if it would leave one of the last size, or if two of the next
    size would finish: 4 is 2 + 2, not 3 + 1, and 8 is 4 + 4, not 6 + 2. If the total is known, `even` blocks
    may be of any size up to the largest, so no sum's order may depend on their sizes.
    """
    if isinstance(total, int):
        yield 0, total
        return
    at, unit = Variable(value(first)), sizes[-1]

    def before(end: Count) -> Value:
        return at.get() < end

    if (length := (total - first).known) is not None:
        for size, turns in _plan(max(length, 0) // unit, [size // unit for size in sizes], even):
            if turns == 1:
                yield value(first), size * unit
            else:
                at.set(value(first))
                for _ in repeat(functools.partial(before, first + turns * size * unit), turns):
                    yield at.get(), size * unit
                    at.add(size * unit)
            first += turns * size * unit
        return

    def fits(size: int) -> Value:
        start = at.get()
        room = start <= total - size
        if even and size > 2 * unit:
            for uneven in {size + unit, 2 * sizes[sizes.index(size) + 1]} - {size}:
                room &= start != total - uneven
        return room

    for size in sizes:
        for _ in repeat(functools.partial(fits, size)):
            yield at.get(), size
            at.add(size)


def _plan(total: int, sizes: Sequence[int], even: bool) -> list[tuple[int, int]]:
    """Sizes of block, and how many of each. If `even`, they are of any size up to the first."""
    plan = []
    if even and total:
        count = -(-total // sizes[0])
        plan = [(total // count + 1, total % count), (total // count, count - total % count)]
    for size in [] if even else sizes:
        plan.append((size, total // size))
        total %= size
    return [(size, turns) for size, turns in plan if turns]


def strips(total: Value, unit: int, usual: int, most: int) -> Iterator[tuple[Count, int]]:
    """As `blocks`, with sizes of `usual` units until the rest fits one block of at most `most`."""
    last = maximum(total + (usual - most - 1) * unit, 0) // (usual * unit) * (usual * unit)
    yield from blocks(last, (usual * unit,))
    for count in cases((total - last) // unit, range(1, most + 1)):
        yield last, count * unit


def vectors(*counts: int) -> list[int]:
    """Block sizes, from counts of vectors."""
    return [count * now.lanes for count in counts]


def _hints(module: ir.Module, whole: bool) -> ir.MDValue:
    """Blocks are unrolled already. More would slow both the compiler and short loops."""
    hints = [[f"llvm.loop.unroll.{'full' if whole else 'disable'}"], ["llvm.loop.isvectorized", INT32(1)]]
    node = ir.MDValue(module, [module.add_metadata(hint) for hint in hints], name=str(len(module.metadata)))
    node.operands = (node, *node.operands)  # A loop's node must begin with itself.
    return node


def subroutine(body: Callable[..., None]) -> Callable[..., None]:
    """Compile `body` as a function of its own, once for each set of the arguments that are plain Python."""

    @functools.wraps(body)
    def call(*arguments: Any) -> None:
        if now.tailoring:
            return body(*arguments)
        passed = {i: a for i, a in enumerate(arguments) if isinstance(a, Argument)}
        name = ".".join([body.__name__, *("" if i in passed else str(a) for i, a in enumerate(arguments))])
        caller = now.builder
        if name not in caller.module.globals:
            signature = ir.FunctionType(ir.VoidType(), [a.ir.type for a in passed.values()])
            function = ir.Function(caller.module, signature, name)
            function.linkage = "internal"
            # In one large function, compiling is slow and registers are short.
            function.attributes.add("noinline")
            now.builder = ir.IRBuilder(function.append_basic_block())
            own = {i: _like(a, given) for (i, a), given in zip(passed.items(), function.args, strict=True)}
            body(*(own.get(i, a) for i, a in enumerate(arguments)))
            now.builder.ret_void()
            now.builder = caller
        caller.call(caller.module.globals[name], [a.ir for a in passed.values()])

    return call


def _like(model: Argument, given: ir.Value) -> Argument:
    if isinstance(model, Record):
        return Record(given, model.kind)
    return Address(given, model.element) if isinstance(model, Address) else type(model)(given)


def begin(builder: ir.IRBuilder, real: types.Float, tailoring: bool = False) -> None:
    """Write what follows with `builder`. While `tailoring`, subroutines are written out where they are called."""
    now.builder, now.real, now.bits, now.tailoring = builder, _ELEMENTS[real], real.bitwidth, tailoring
    now.work = 0
    now.lanes, now.line = (8 * size // real.bitwidth for size in (VECTOR_BYTES, LINE))


def staged(body: Callable[..., Value | None]) -> Any:
    """Let Numba call `body(job, ...)` with records, arrays (as addresses) and integers.

    It returns an int64 if annotated to return a Value. `job.rate` has the weights' type.
    """
    result = types.int64 if body.__annotations__["return"] is Value else types.void

    def wrap(kind: types.Type, given: ir.Value, context: Any) -> Argument:
        if isinstance(kind, types.Record):
            return Record(given, kind)
        if isinstance(kind, types.Array):
            return Address(context.make_array(kind)(context, now.builder, given).data, _ELEMENTS[kind.dtype])
        return Value(given).to(INT64)

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, packed: Any) -> ir.Value:
        kinds = signature.args[0]
        begin(builder, kinds[0].typeof("rate"))
        given = cgutils.unpack_tuple(builder, packed[0])
        answer = body(*(wrap(kind, one, context) for kind, one in zip(kinds, given, strict=True)))
        return context.get_dummy_value() if answer is None else answer.ir

    def typer(context: Any, *kinds: types.Type) -> Any:
        return result(types.StarArgTuple.from_types([types.unliteral(kind) for kind in kinds])), emit

    typer.__name__ = body.__name__
    return intrinsic(typer)
