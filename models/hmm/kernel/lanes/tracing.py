"""Python arithmetic recorded as LLVM code, in which one number may be a vector of lanes.

A function that is run on `Value`s computes nothing: each operation adds an instruction to a `Code`.
So Python's own `if` and `for` choose what is compiled, while `Code.when` and `Code.range` branch
and loop at run time. A kernel is thus compiled for one form of model alone, with its states in
registers, and in a fraction of a second.
"""

import math
import struct
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

type Number = Value | float
type Index = Number | tuple[Number, ...]

_KINDS = ("i1", "i64", "double")  # a mixed operation takes the later one
_MOST_ON_STACK = 128
_AHEAD = 8192  # bytes


def _operator(
    on_doubles: str, on_integers: str, reflected: bool = False
) -> Callable[["Value", Number], "Value"]:
    def apply(own: "Value", other: Number) -> "Value":
        left, right = own.code.alike(other, own) if reflected else own.code.alike(own, other)
        instruction = on_doubles if left.kind == "double" else on_integers
        kind = "i1" if "cmp" in instruction else left.kind
        return own.code.assign(f"{instruction} {left}, {right.name}", kind, left.width)

    return apply


@dataclass(frozen=True, eq=False)
class Value:
    """A number that exists at run time, or `width` of them side by side."""

    code: "Code"
    name: str
    kind: str
    width: int = 1

    __add__ = __radd__ = _operator("fadd contract", "add")
    __mul__ = __rmul__ = _operator("fmul contract", "mul")
    __sub__, __rsub__ = _operator("fsub contract", "sub"), _operator("fsub contract", "sub", True)
    __truediv__, __rtruediv__ = _operator("fdiv", ""), _operator("fdiv", "", True)
    __lt__, __le__ = _operator("fcmp olt", "icmp slt"), _operator("fcmp ole", "icmp sle")
    __gt__, __ge__ = _operator("fcmp ogt", "icmp sgt"), _operator("fcmp oge", "icmp sge")
    equals, differs = _operator("fcmp oeq", "icmp eq"), _operator("fcmp une", "icmp ne")
    __and__, __or__ = _operator("", "and"), _operator("", "or")
    __lshift__, __rshift__ = _operator("", "shl"), _operator("", "lshr")

    def __str__(self) -> str:
        return f"{_type(self.kind, self.width)} {self.name}"

    def view(self, kind: str) -> "Value":
        """The same bits as another kind of number."""
        return self.code.assign(f"bitcast {self} to {_type(kind, self.width)}", kind, self.width)

    def shuffled(self, other: "Value", order: Iterable[int]) -> "Value":
        """Lanes picked by position from these followed by the other's."""
        picks = self.code.constants(order, "i32")
        return self.code.assign(f"shufflevector {self}, {other}, {picks}", self.kind, self.width)

    def sum(self) -> "Value":
        """The sum of the lanes."""
        if self.width == 1:
            return self
        reduce = f"@llvm.vector.reduce.fadd.v{self.width}f64(double -0.0, {self})"
        return self.code.assign(f"call reassoc double {reduce}", "double")


def _type(kind: str, width: int) -> str:
    return kind if width == 1 else f"<{width} x {kind}>"


def where(truth: Value, yes: Number, no: Number) -> Value:
    """`np.where`, lane by lane."""
    yes, no = truth.code.alike(yes, no, width=truth.width)
    return truth.code.assign(f"select {truth}, {yes}, {no}", yes.kind, yes.width)


@dataclass(frozen=True)
class Array:
    """A C-ordered array whose entries are numbers, or lanes of them. No index is checked."""

    code: "Code"
    pointer: str
    shape: tuple[Number, ...]
    kind: str
    width: int = 1

    @property
    def length(self) -> Value:
        """That of the first axis."""
        return self.code.cast(self.shape[0], "i64", 1)

    @property
    def lanes(self) -> "Array":
        """The same memory, with its last axis taken as lanes."""
        return replace(self, shape=self.shape[:-1], width=self.code.width)

    @property
    def numbers(self) -> "Array":
        """The same memory, with its lanes as a last axis."""
        return replace(self, shape=(*self.shape, self.width), width=1)

    def __getitem__(self, index: Index) -> Value:
        load = f"load {_type(self.kind, self.width)}, ptr {self._address(index)}, align 8"
        return self.code.assign(load, self.kind, self.width)

    def __setitem__(self, index: Index, number: Number) -> None:
        value = self.code.cast(number, self.kind, self.width)
        self.code.lines.append(f"store {value}, ptr {self._address(index)}, align 8")

    def load_run(self, index: Index, mask: Value) -> Value:
        """Consecutive doubles as lanes. Where `mask` is false, none is read and the lane is 0."""
        zeros, at = self.code.cast(0.0, "double", mask.width), self._address(index)
        call = f"@llvm.masked.load.v{mask.width}f64.p0(ptr {at}, i32 8, {mask}, {zeros})"
        return self.code.assign(f"call {_type('double', mask.width)} {call}", "double", mask.width)

    def store_run(self, index: Index, mask: Value, lanes: Value) -> None:
        """Write lanes as consecutive doubles, where `mask` is true."""
        arguments = f"{lanes}, ptr {self._address(index)}, i32 8, {mask}"
        self.code.lines.append(f"call void @llvm.masked.store.v{mask.width}f64.p0({arguments})")

    def prefetch(self, index: Index) -> None:
        """Ask the cache for what comes later, since a step is too long to look past."""
        for offset in range(_AHEAD, _AHEAD + 8 * self.code.width, 64):
            later = self.code.assign(f"getelementptr i8, ptr {self._address(index)}, i64 {offset}")
            self.code.lines.append(f"call void @llvm.prefetch.p0({later}, i32 0, i32 3, i32 1)")

    def _address(self, index: Index) -> str:
        flat: Number = 0
        for at, size in zip(
            index if isinstance(index, tuple) else [index], self.shape, strict=True
        ):
            flat = at if isinstance(flat, int) and not flat else flat * size + at
        entry, offset = _type(self.kind, self.width), self.code.cast(flat, "i64", 1)
        return self.code.assign(f"getelementptr {entry}, ptr {self.pointer}, {offset}").name


class Code:
    """A function being written. It takes a table of arrays and an integer, and returns an integer.

    The table holds each array's address and then its shape, in the order that they are asked for.
    """

    def __init__(self, width: int) -> None:
        self.width, self.integer = width, Value(self, "%integer", "i64")
        self.lines: list[str] = []
        self._stack: list[str] = []
        self._frees: list[str] = []
        self._table, self._read = Array(self, "%table", (0,), "i64"), 0

    def assign(self, instruction: str, kind: str = "ptr", width: int = 1) -> Value:
        """Add an instruction, and return its result."""
        name = f"%v{len(self.lines)}"
        self.lines.append(f"{name} = {instruction}")
        return Value(self, name, kind, width)

    def cast(self, number: Number, kind: str, width: int) -> Value:
        """A constant, an integer or a single number, as a value of this kind and width."""
        if not isinstance(number, Value):
            text = f"0x{struct.pack('>d', number).hex()}" if kind == "double" else str(int(number))
            return Value(self, text if width == 1 else f"splat ({kind} {text})", kind, width)
        if number.kind != kind:
            convert = "sitofp" if kind == "double" else "fptosi"
            target = _type(kind, number.width)
            number = self.assign(f"{convert} {number} to {target}", kind, number.width)
        if number.width == width:
            return number
        empty = f"{_type(kind, width)} poison"
        first = self.assign(f"insertelement {empty}, {number}, i32 0", kind, width)
        spread = f"shufflevector {first}, {empty}, {_type('i32', width)} zeroinitializer"
        return self.assign(spread, kind, width)

    def constants(self, integers: Iterable[int], kind: str = "i64") -> Value:
        """An integer for each lane."""
        return Value(self, f"<{', '.join(f'{kind} {i}' for i in integers)}>", kind, self.width)

    def alike(self, *numbers: Number, width: int = 1) -> list[Value]:
        """The numbers in a kind and a width that hold them all."""
        kinds = [getattr(x, "kind", "i64" if isinstance(x, int) else "double") for x in numbers]
        width = max(width, *(getattr(number, "width", 1) for number in numbers))
        return [self.cast(number, max(kinds, key=_KINDS.index), width) for number in numbers]

    def argument(self, ndim: int, kind: str = "double") -> Array:
        """The next array in the table."""
        address, *shape = (self._table[self._read + i] for i in range(ndim + 1))
        self._read += ndim + 1
        return Array(self, self.assign(f"inttoptr {address} to ptr").name, tuple(shape), kind)

    def local(self, *shape: Number, kind: str = "double", width: int | None = None) -> Array:
        """Working memory, of lanes by default. LLVM keeps a small array in registers if it can.

        A large one is on the heap, and must be asked for outside any loop or branch.
        """
        width, size = width or self.width, math.prod(shape)
        if isinstance(size, int) and size <= _MOST_ON_STACK:
            pointer = f"%s{len(self._stack)}"
            self._stack.append(f"{pointer} = alloca [{size} x {_type(kind, width)}], align 64")
            return Array(self, pointer, shape, kind, width)
        heap = self.assign(f"call ptr @malloc({self.cast(size * 8 * width + 64, 'i64', 1)})")
        self._frees.append(f"call void @free({heap})")
        skip = (0 - self.assign(f"ptrtoint {heap} to i64", "i64")) & 63  # to a cache line's start
        return Array(
            self, self.assign(f"getelementptr i8, {heap}, {skip}").name, shape, kind, width
        )

    @contextmanager
    def when(self, truth: Value, then: str | None = None) -> Iterator[None]:
        """Run the body only if `truth` holds, and go on after it or else at the label `then`."""
        n = len(self.lines)
        self.lines.append(f"br {truth}, label %then{n}, label %after{n}\nthen{n}:")
        yield
        self.lines.append(f"br label %{then or f'after{n}'}\nafter{n}:")

    def range(self, stop: Number, start: Number = 0, step: int = 1) -> Iterator[Value]:
        """A loop at run time."""
        counter, label = self.local(kind="i64", width=1), f"loop{len(self.lines)}"
        counter[()] = start
        self.lines.append(f"br label %{label}\n{label}:")
        with self.when((position := counter[()]) < stop, then=label):
            yield position
            counter[()] = position + step

    def module(self, result: Value) -> str:
        """The finished function, named `kernel`, as the text of an LLVM module."""
        head = "declare noalias ptr @malloc(i64)\ndeclare void @free(ptr)\n"
        head += "define i64 @kernel(ptr %table, i64 %integer) nounwind {"
        return "\n".join([head, *self._stack, *self.lines, *self._frees, f"ret {result}", "}"])
