"""Let TensorFlow call a CPU kernel as an operation, through its C API and with no C compiler.

A graph may learn its shapes only as it runs. So the operation writes them in a *question*, and
Python, which checks them, gives the plan for them in an *answer*. Each node remembers its latest
answers, so that Python hears only of shapes that are new.
"""

import atexit
import contextlib
import ctypes
import math
import time
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

import numpy as np

from ...._types import Shape
from ..language.flow import Variable, either, loop, when
from ..language.memory import Memory
from ..language.simd import INT64, Lanes, Operand, integer, minimum
from .helpers import Helpers, lasting_words
from .jit import address_of, c_function
from .launch import Plan
from .native import THREADS, Team, call, describe, system, wait_while, words

MOST_AXES, MOST_INPUTS, MOST_OUTPUTS = 7, 5, 3
SHAPE = 1 + MOST_AXES  # words: the rank, and then the sizes

# A record is a question and its answer. Each output has its number of bytes, and then its shape.
CALL, TYPE, INPUT_COUNT, OUTPUT_COUNT, INPUT_SHAPES = range(5)
KERNEL = INPUT_SHAPES + MOST_INPUTS * SHAPE  # where the answer starts
OUTPUTS = KERNEL + 1
DESCRIPTION = OUTPUTS + MOST_OUTPUTS * (1 + SHAPE)
RECORD, REMEMBERED = 128, 31  # the words of a record, and the records of a node

NODE_CALL, IS_LOCKED, RECORDS = range(3)  # in a node's memory
IS_CLOSED, ASKING = range(2)  # in the gate to Python
CANCELLED, INVALID_ARGUMENT = 1, 3  # TensorFlow's codes for errors
TYPES = {1: "float32", 2: "float64"}  # by TensorFlow's numbers


class Call(NamedTuple):
    """What one node does."""

    plan: Callable[..., Plan]  # of the inputs' shapes by name, the type, and the constants
    constants: tuple[Hashable, ...]
    dtype: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]  # one that a plan leaves out is empty


class Operation:
    """It has a list of inputs, a list of outputs, and as an attribute the place of its `Call`."""

    def __init__(self, library: str) -> None:
        self._calls: list[Call] = []
        self._library, self._helpers, self._gate = ctypes.CDLL(library), Helpers(), lasting_words(2)
        self._ask = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(self._answer)
        self._functions = c_function(self._create), c_function(self._compute)
        # TensorFlow aborts if a name comes twice, as it would if this module were loaded again.
        self.name = f"FtaKernel{address_of(self._functions[1]):x}"
        self._register()
        atexit.register(lambda _: None, _Closer(self._gate))

    # In Python

    def number(self, call: Call) -> int:
        """The attribute that makes a node do this. One thread at a time may ask."""
        if call not in self._calls:
            self._calls.append(call)
        return self._calls.index(call)

    def _api(self, name: str, *arguments: bytes | int) -> int:
        function = self._library[f"TF_{name}"]
        function.restype, function.argtypes = ctypes.c_void_p, [ctypes.c_void_p] * len(arguments)
        return function(*arguments) or 0

    def _register(self) -> None:
        api, name = self._api, self.name.encode()
        definition, status = api("NewOpDefinitionBuilder", name), api("NewStatus")
        for attribute in b"call: int", b"T: {float, double}", b"N: int", b"M: int":
            api("OpDefinitionBuilderAddAttr", definition, attribute)
        api("OpDefinitionBuilderAddInput", definition, b"inputs: N * T")
        api("OpDefinitionBuilderAddOutput", definition, b"outputs: M * T")
        unknown = address_of(self._library.TF_ShapeInferenceContextSetUnknownShape)
        api("OpDefinitionBuilderSetShapeInferenceFunction", definition, unknown)
        api("RegisterOpDefinition", definition, status)
        create, compute = map(address_of, self._functions)
        kernel = api("NewKernelBuilder", name, b"CPU", create, compute, system("free"))
        api("RegisterKernelBuilder", name, kernel, status)
        api("DeleteStatus", status)

    def _answer(self, address: int, status: int) -> None:
        try:
            self._fill_in(np.ctypeslib.as_array((ctypes.c_int64 * RECORD).from_address(address)))
        except Exception as error:  # which cannot pass through TensorFlow
            self._api("SetStatus", status, INVALID_ARGUMENT, f"FTA: {error}".encode())

    def _fill_in(self, record: np.ndarray) -> None:
        number, dtype, inputs, outputs, *sizes = record[:KERNEL].tolist()
        call, ranks = self._calls[number], sizes[::SHAPE]
        expected = call.dtype, len(call.inputs), len(call.outputs)
        if (TYPES[dtype], inputs, outputs) != expected or max(ranks) > MOST_AXES:
            raise ValueError(f"the arrays do not suit {call}")
        shapes = {
            name: tuple(sizes[n * SHAPE + 1 :][: ranks[n]]) for n, name in enumerate(call.inputs)
        }
        plan = call.plan(shapes, call.dtype, *call.constants)
        plan.check(shapes)
        for n, name in enumerate(call.outputs):
            shape, start = _shape_in_type(plan, name, call.dtype), OUTPUTS + n * (1 + SHAPE)
            size = math.prod(shape) * np.dtype(call.dtype).itemsize
            record[start : start + 2 + len(shape)] = size, len(shape), *shape
        description = describe(plan, call.inputs + call.outputs)
        record[DESCRIPTION : DESCRIPTION + len(description)] = description
        with contextlib.suppress(RuntimeError):  # no thread can start while Python shuts down
            self._helpers.start(description[THREADS] - 1)
        record[KERNEL] = plan.kernel.address

    # In compiled code

    def _c(self, name: str, *arguments: Operand | Memory) -> Lanes:
        numbers = (x.address() if isinstance(x, Memory) else x for x in arguments)
        return call(address_of(self._library[f"TF_{name}"]), *numbers)

    def _c_int(self, name: str, *arguments: Operand | Memory) -> Lanes:
        return self._c(name, *arguments) & 0xFFFFFFFF

    def _create(self, construction: Memory) -> Lanes:
        node = words(call(system("calloc"), RECORDS + REMEMBERED * RECORD, 8))
        name, status = _text("call"), self._c("NewStatus")
        self._c("OpKernelConstruction_GetAttrInt64", construction, name, node + NODE_CALL, status)
        self._c("DeleteStatus", status)
        return node.address()

    def _compute(self, node: Memory, context: Memory) -> None:
        record, addresses = Memory.on_stack(INT64, RECORD), Memory.on_stack(INT64, MOST_INPUTS)
        status = self._c("NewStatus")
        self._write_question(node, context, record, addresses, status)
        self._recall_or_ask(node, record, status)
        with when(record[KERNEL] != 0):
            self._run(context, record, addresses, status)
        with when(self._c_int("GetCode", status) != 0):
            self._c("OpKernelContext_Failure", context, status)
        self._c("DeleteStatus", status)

    def _write_question(
        self, node: Memory, context: Memory, record: Memory, addresses: Memory, status: Lanes
    ) -> None:
        record.clear(RECORD)
        record[CALL] = node[NODE_CALL]
        record[TYPE] = self._c_int("ExpectedOutputDataType", context, 0)  # the inputs' too
        record[INPUT_COUNT] = self._c_int("NumInputs", context)
        record[OUTPUT_COUNT] = self._c_int("NumOutputs", context)
        tensor = Memory.on_stack(INT64, 1)
        for n in loop(minimum(record[INPUT_COUNT], MOST_INPUTS)):
            self._c("GetInput", context, n, tensor, status)
            shape = record + (n * SHAPE + INPUT_SHAPES)
            shape[0] = self._c_int("NumDims", tensor[0])
            for axis in loop(minimum(shape[0], MOST_AXES)):
                shape[axis + 1] = self._c("Dim", tensor[0], axis)
            addresses[n] = self._c("TensorData", tensor[0])  # the context keeps that memory
            self._c("DeleteTensor", tensor[0])

    def _recall_or_ask(self, node: Memory, record: Memory, status: Lanes) -> None:
        """Complete the record, or else set the status and leave the record without a kernel."""
        checksum, is_new = Variable(0), Variable(0)
        for n in loop(KERNEL):
            checksum.set((checksum.get() * 33 + record[n]) & 0xFFFFFFFF)
        remembered = node + (checksum.get() % REMEMBERED * RECORD + RECORDS)
        with _locked(node):
            for n in loop(KERNEL):
                is_new.add(remembered[n] != record[n])
            with when(is_new.get() == 0):
                _copy(remembered, record)
        with when(is_new.get() != 0):
            gate = words(integer(ctypes.addressof(self._gate)))
            (gate + ASKING).fetch_add(1)
            for is_closed in either((gate + IS_CLOSED).fetch_add(0) != 0):
                if is_closed:
                    self._c("SetStatus", status, CANCELLED, _text("FTA: Python is exiting"))
                else:
                    call(address_of(self._ask), record.address(), status)
            (gate + ASKING).fetch_add(-1)
            with when(record[KERNEL] != 0), _locked(node):
                _copy(record, remembered)

    def _run(self, context: Memory, record: Memory, addresses: Memory, status: Lanes) -> None:
        team, inputs = Team(record + DESCRIPTION, record[KERNEL]), record[INPUT_COUNT]
        for n in loop(inputs):
            team.set_address(n, addresses[n])
        for n in loop(record[OUTPUT_COUNT]):
            output = record + (n * (1 + SHAPE) + OUTPUTS)
            with when(self._c_int("GetCode", status) == 0):
                sizes = output + 2, output[1], output[0]
                tensor = self._c("AllocateOutput", context, n, record[TYPE], *sizes, status)
                with when(tensor != 0):
                    team.set_address(inputs + n, self._c("TensorData", tensor))
                    self._c("DeleteTensor", tensor)
        for has_memory in either(self._c_int("GetCode", status) == 0):
            if has_memory:
                team.run(self._helpers.recruit)
            else:
                team.give_up()


def _shape_in_type(plan: Plan, output: str, dtype: str) -> Shape:
    """All outputs have one type, so one of integers gets a longer last axis if it needs it."""
    if output not in plan.outputs:
        return (0,)
    *leading, last = plan.outputs[output]
    row_bytes = last * np.dtype(plan.kernel.dtypes[output]).itemsize
    return *leading, row_bytes // np.dtype(dtype).itemsize


@contextlib.contextmanager
def _locked(node: Memory) -> Iterator[None]:
    wait_while(lambda: (node + IS_LOCKED).exchange(1) != 0)
    yield
    (node + IS_LOCKED).exchange(0)


def _text(text: str) -> Memory:
    """A C string."""
    count = len(text) // 8 + 1
    found = Memory.on_stack(INT64, count)
    for n, word in enumerate(np.frombuffer(text.encode().ljust(8 * count, b"\0"), np.int64)):
        found[n] = int(word)
    return found


def _copy(source: Memory, target: Memory) -> None:
    for n in loop(RECORD):
        target[n] = source[n]


class _Closer:
    """Shuts the gate at exit, since a thread that waits for the GIL after that ends the process.

    It acts as `atexit` drops it, which is after every exit function, as those may run a model.
    """

    def __init__(self, gate: ctypes.Array) -> None:
        self.gate = gate

    def __del__(self) -> None:
        self.gate[IS_CLOSED] = 1
        time.sleep(0)  # a memory fence, so that the gate is shut before the count is read
        while self.gate[ASKING]:
            time.sleep(0.001)
