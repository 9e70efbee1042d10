"""Numbers, vectors and addresses whose operators write LLVM instructions.

Code that uses them runs once, while Numba compiles the kernel: `a * b + c` leaves a fused multiply-add
behind. So plain Python (lists, closures, `if` on a constant) costs nothing when the kernel runs. Nor does
arithmetic on integers that are `known`.
"""

import operator
from collections.abc import Callable, Iterable, Sequence
from types import SimpleNamespace
from typing import Any

from llvmlite import ir
from numba.core import cgutils
from numba.core.registry import cpu_target

# What Numba compiles for: the triple, the CPU and its features.
TARGET = cpu_target.target_context.codegen().magic_tuple()
_FEATURES = TARGET[2].split(",")
VECTOR_BYTES = 64 if "+avx512f" in _FEATURES else 32 if "+avx" in _FEATURES else 16
REGISTERS = 32 if "+avx512f" in _FEATURES or "+neon" in _FEATURES else 16
BIT, BYTE, INT32, INT64 = (ir.IntType(bits) for bits in (1, 8, 32, 64))

# What is being compiled: the `builder`, the weights' type `real`, its `bits`, and how many fill the `lanes` of a
# vector and a cache `line`; whether it is `tailoring`, and the `work` written so far. Numba's lock guards it.
now = SimpleNamespace()


def _operator(
    on_reals: str,
    on_integers: str,
    on_known: Callable[[int, int], int] | None = None,
    reflected: bool = False,
) -> Callable[["Value", Any], "Value"]:
    """`on_known` is left out for int32, in which hashes overflow."""

    def apply(self: "Value", other: Any) -> "Value":
        a, b = alike(other, self) if reflected else alike(self, other)
        if on_integers in ("mul", "and_") and 0 in (a.known, b.known):
            return value(0, a.element)
        if on_known and a.known is not None and b.known is not None and a.element != INT32:
            return value(on_known(a.known, b.known), a.element)
        if a.is_integer:
            return Value(getattr(now.builder, on_integers)(a.ir, b.ir))
        # Left to itself, LLVM would fuse one product of a sum here and the other there, and change the bits.
        if on_reals in ("fadd", "fsub") and (a.factors or b.factors):
            b = b if on_reals == "fadd" else -b
            product, rest = (b, a) if b.factors else (a, b)
            name = f"llvm.fmuladd.{a.type_name}"
            return Value(call(name, a.ir.type, *(factor.ir for factor in product.factors), rest.ir))
        return Value(getattr(now.builder, on_reals)(a.ir, b.ir), (a, b) if on_reals == "fmul" else ())

    return apply


def _comparison(sign: str, on_known: Callable[[int, int], bool]) -> Callable[["Value", Any], Any]:
    def apply(self: "Value", other: Any) -> "Value":
        a, b = alike(self, other)
        if a.known is not None and b.known is not None:
            return value(int(on_known(a.known, b.known)), BIT)
        compare = now.builder.icmp_signed if a.is_integer else now.builder.fcmp_ordered
        return Value(compare(sign, a.ir, b.ir))

    return apply


class Value:
    """A number, or a vector of any width. A number beside a vector is spread over its lanes."""

    def __init__(self, value: ir.Value, factors: tuple["Value", ...] = ()) -> None:
        self.ir = value
        self.factors = factors  # If it is a product of reals.
        self.width = value.type.count if isinstance(value.type, ir.VectorType) else 0
        self.element = value.type.element if self.width else value.type
        self.is_integer = isinstance(self.element, ir.IntType)
        constant = isinstance(value, ir.Constant) and isinstance(value.type, ir.IntType)
        self.known: int | None = value.constant if constant else None

    __add__ = __radd__ = _operator("fadd", "add", operator.add)
    __mul__ = __rmul__ = _operator("fmul", "mul", operator.mul)
    __sub__, __rsub__ = (_operator("fsub", "sub", operator.sub, reflected) for reflected in (False, True))
    __truediv__, __rtruediv__ = _operator("fdiv", ""), _operator("fdiv", "", reflected=True)
    __lshift__, __rlshift__ = _operator("", "shl"), _operator("", "shl", reflected=True)
    __floordiv__ = _operator("", "sdiv", lambda a, b: int(a / b))
    __rshift__, __mod__ = _operator("", "ashr"), _operator("", "srem")
    __and__, __or__ = _operator("", "and_", operator.and_), _operator("", "or_", operator.or_)
    __xor__ = _operator("", "xor")
    __lt__, __le__ = _comparison("<", operator.lt), _comparison("<=", operator.le)
    __gt__, __ge__ = _comparison(">", operator.gt), _comparison(">=", operator.ge)
    __eq__, __ne__ = _comparison("==", operator.eq), _comparison("!=", operator.ne)

    @property
    def type_name(self) -> str:
        """As the names of LLVM's intrinsics end."""
        return f"v{self.width}" * bool(self.width) + self.element.intrinsic_name

    def __neg__(self) -> "Value":
        if self.factors:
            return -self.factors[0] * self.factors[1]
        return 0 - self if self.is_integer else Value(now.builder.fneg(self.ir))

    def __invert__(self) -> "Value":
        return self ^ -1

    def __bool__(self) -> bool:
        raise TypeError("A Value is unknown until the kernel runs. Use when() or where().")

    def to(self, element: ir.Type) -> "Value":
        """Convert an integer to any type, or a real to another."""
        if element == self.element:
            return self
        if not isinstance(element, ir.IntType):
            cast = "sitofp" if self.is_integer else "fpext" if element == ir.DoubleType() else "fptrunc"
        else:
            cast = (
                "zext" if self.element == BIT else "sext" if element.width > self.element.width else "trunc"
            )
        return Value(getattr(now.builder, cast)(self.ir, _type(element, self.width)))

    def view(self, element: ir.Type) -> "Value":
        return Value(now.builder.bitcast(self.ir, _type(element, self.width)))

    def spread(self, width: int) -> "Value":
        if self.width == width:
            return self
        single = Value(now.builder.insert_element(_type(self.element, 1)(None), self.ir, INT32(0)))
        return single.pick([0] * width)

    def pick(self, lanes: Iterable[int], other: "Value | None" = None) -> "Value":
        """A vector of these lanes. Those of `other` are numbered after this one's."""
        chosen = [INT32(lane) for lane in lanes]
        second = self if other is None else other
        return Value(now.builder.shuffle_vector(self.ir, second.ir, _type(INT32, len(chosen))(chosen)))

    def split(self, count: int) -> list["Value"]:
        width = self.width // count
        return [self.pick(range(at, at + width)) for at in range(0, self.width, width)]

    def fold(self, combine: Callable[["Value", "Value"], "Value"], width: int = 0) -> "Value":
        """Combine halves until `width` lanes are left, or else a number."""
        if self.width == max(width, 1):
            return self if width else Value(now.builder.extract_element(self.ir, INT32(0)))
        return combine(*self.split(2)).fold(combine, width)

    def sum(self, width: int = 0) -> "Value":
        return self.fold(Value.__add__, width)

    def any(self) -> "Value":
        return Value(now.builder.bitcast(self.ir, ir.IntType(self.width))) != 0


class Unfused(Value):
    """A factor whose products are rounded before anything is added to them."""

    def __mul__(self, other: Any) -> Value:
        return Value(super().__mul__(other).ir)


class Address:
    """Where some numbers lie. Adding to it counts in numbers, not bytes."""

    def __init__(self, pointer: ir.Value, element: ir.Type) -> None:
        self.element = element
        self.ir = now.builder.bitcast(pointer, element.as_pointer())

    def __add__(self, offset: Value | int) -> "Address":
        return Address(now.builder.gep(self.ir, [value(offset).ir], source_etype=self.element), self.element)

    def __getitem__(self, offset: Value | int) -> Value:
        return (self + offset).load()

    def __setitem__(self, offset: Value | int, new: Value) -> None:
        (self + offset).store(new)

    def view(self, element: ir.Type) -> "Address":
        return Address(self.ir, element)

    def load(self, width: int = 0) -> Value:
        """As in `store`, a long vector goes in pieces: the compiler passes one on badly to a load of another size."""
        if width > now.lanes:
            return joined([(self + at).load(now.lanes) for at in range(0, width, now.lanes)])
        kind = _type(self.element, width)
        now.work += bool(width)
        return Value(now.builder.load(self.view(kind).ir, align=1, typ=kind))

    def load_where(self, mask: Value) -> Value:
        """Zero in the other lanes, whose memory is not touched."""
        kind = _type(self.element, mask.width)
        name = f"llvm.masked.load.v{mask.width}{self.element.intrinsic_name}.p0"
        return Value(call(name, kind, self.view(kind).ir, INT32(1), mask.ir, kind(None)))

    def store(self, new: Value) -> None:
        if new.width > now.lanes and self.element == new.element:
            for at, piece in enumerate(new.split(new.width // now.lanes)):
                self[at * now.lanes] = piece
            return
        now.work += self.element is now.real
        now.builder.store(new.ir, self.view(new.ir.type).ir, align=1)

    def replace(self, new: Value) -> None:
        """Store a choice that may be what is there already. Adding 0 rules out a masked store, which is slow on AMD."""
        self.store(new + 0.0)

    def touch(self) -> None:
        """Load this line. Unlike a prefetch, that cannot be dropped when memory is busy."""
        now.builder.load_atomic(self.view(BYTE).ir, "monotonic", 1, typ=BYTE)

    def prefetch(self, level: int = 1) -> None:
        """Ask for this line to be brought to that level of cache."""
        call("llvm.prefetch.p0", ir.VoidType(), self.view(BYTE).ir, INT32(0), INT32(4 - level), INT32(1))


class Matrix:
    """A table of the addresses of rows, which may lie anywhere. Adding to it skips rows."""

    def __init__(self, pointer: ir.Value) -> None:
        self.table = Address(pointer, now.real.as_pointer())
        self.ir = self.table.ir

    def __add__(self, rows: Value | int) -> "Matrix":
        return Matrix((self.table + rows).ir)

    def __getitem__(self, row: Value | int) -> Address:
        return Address(self.table[row].ir, now.real)

    def __setitem__(self, row: Value | int, place: Address) -> None:
        self.table[row] = Value(place.ir)


def _type(element: ir.Type, width: int) -> ir.Type:
    return ir.VectorType(element, width) if width else element


def call(name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return now.builder.call(cgutils.get_or_insert_function(now.builder.module, signature, name), arguments)


def value(number: Any, element: ir.Type = INT64) -> Value:
    return number if isinstance(number, Value) else Value(element(number))


def zeros(width: int) -> Value:
    return value(0.0, now.real).spread(width)


def joined(parts: Sequence[Value]) -> Value:
    """One vector from a power of two of them, end to end."""
    while len(parts) > 1:
        parts = [a.pick(range(2 * a.width), b) for a, b in zip(parts[::2], parts[1::2], strict=True)]
    return parts[0]


def count_from(start: Value | int, width: int) -> Value:
    """The int32 vector start, start + 1, ..."""
    return value(start).to(INT32) + Value(_type(INT32, width)([INT32(lane) for lane in range(width)]))


def alike(*numbers: Any) -> list[Value]:
    """Give Python numbers and truth values the type of the others, and all one width."""
    known = [number for number in numbers if isinstance(number, Value)]
    element = next((number.element for number in known if number.element != BIT), BIT if known else INT64)
    width = max((number.width for number in known), default=0)
    return [value(number, element).to(element).spread(width) for number in numbers]


def where(condition: Value, a: Any, b: Any) -> Any:
    if isinstance(a, Address):
        return Address(now.builder.select(condition.ir, a.ir, b.ir), a.element)
    if isinstance(a, Matrix):
        if condition.known is not None:
            return a if condition.known else b
        return Matrix(now.builder.select(condition.ir, a.ir, b.ir))
    a, b = (v.spread(max(v.width, condition.width)) for v in alike(a, b))
    if condition.known is not None:
        return Value((a if condition.known else b).ir)
    return Value(now.builder.select(condition.ir, a.ir, b.ir))


def maximum(a: Any, b: Any) -> Value:
    """NaN if `a` is."""
    return where(a < b, b, a)


def minimum(a: Any, b: Any) -> Value:
    return where(a > b, b, a)
