"""Let XLA call a CPU kernel, through its foreign function interface and with no C compiler.

A call has one attribute, an array of 64-bit integers that `native.describe` makes. It holds no
address, so a compiled program stays valid in another process. The handler reads XLA's structs as
8-byte words, at the offsets of ``xla/ffi/api/c_api.h``, which only grow within a major version.
"""

import functools
from collections.abc import Callable

from ..language.flow import Variable, either, loop, when
from ..language.memory import Memory
from ..language.simd import INT64, Lanes
from .jit import address_of, c_function
from .launch import Compiled
from .native import Team, call, helper, words

MAJOR_VERSION = 0

EXTENSION, API, CONTEXT, OPERANDS, RESULTS, ATTRIBUTES = 1, 2, 3, 5, 10, 15  # in the call frame
LENGTH, ITEMS, ATTRIBUTE_ITEMS = 2, 4, 5  # in each of those three lists
BUFFER_DATA, ARRAY_DATA = 3, 2
EXTENSION_TYPE, METADATA, METADATA_TYPE, VERSION = 1, 3, 1, 3
DESTROY_ERROR, SCHEDULE = 8, 17  # functions of the API


def handler(kernel: Compiled, minor_version: int) -> Callable[[int], int]:
    """A ctypes function for XLA to call. Keep it alive for as long as that may happen."""
    help_out = address_of(helper())

    def handle(frame: Memory) -> None:
        extension, asks_version = words(frame[EXTENSION]), Variable(0)
        with when(frame[EXTENSION] != 0):
            asks_version.add(extension[EXTENSION_TYPE] & 0xFFFFFFFF == METADATA_TYPE)
        for asks in either(asks_version.get() != 0):
            if asks:
                words(extension[METADATA])[VERSION] = minor_version << 32 | MAJOR_VERSION
            else:
                _run(frame, kernel.address, help_out)

    return c_function(handle)


def _run(frame: Memory, kernel: int, help_out: int) -> None:
    team = Team(words(words(words(frame[ATTRIBUTES + ATTRIBUTE_ITEMS])[0])[ARRAY_DATA]), kernel)
    for buffers, first in (frame + OPERANDS, 0), (frame + RESULTS, frame[OPERANDS + LENGTH]):
        for n in loop(buffers[LENGTH]):
            team.set_address(n + first, words(words(buffers[ITEMS])[n])[BUFFER_DATA])
    team.run(functools.partial(_recruit, frame, help_out))


def _recruit(frame: Memory, help_out: int, block: Lanes) -> Lanes:
    api, request = words(frame[API]), Memory.on_stack(INT64, 5)
    request[0], request[1] = 40, 0  # its size in bytes, and no extension
    request[2], request[3], request[4] = frame[CONTEXT], help_out, block
    error = call(api[SCHEDULE], request.address())
    with when(error != 0):  # there is no pool, so the caller does it all
        request[0], request[2] = 24, error
        call(api[DESTROY_ERROR], request.address())
    return error == 0
