"""Threads that sleep in compiled code until a job needs them, for a caller that lends none."""

import ctypes
import os
import threading

from ..language.flow import Variable, as_long_as, loop, when
from ..language.memory import Memory
from ..language.simd import Lanes, integer
from .jit import address_of, c_function
from .native import call, helper, words

IS_FREE, LOCK, BLOCK, DESK = range(4)  # the words of each thread's desk, and their number

# Python's locks are portable, and these calls need no GIL.
_WAIT, _WAKE = (address_of(ctypes.pythonapi[f"PyThread_{x}_lock"]) for x in ("acquire", "release"))
_new_lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
_calloc = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t)(
    ("PyMem_RawCalloc", ctypes.pythonapi)
)


def lasting_words(count: int) -> ctypes.Array:
    """Zeros that are never freed, as other threads may read them while Python shuts down."""
    return (ctypes.c_int64 * count).from_address(_calloc(count, 8))


class Helpers:
    def __init__(self) -> None:
        self._most, self._started, self._starting = os.cpu_count() or 1, 0, threading.Lock()
        self._desks, help_out = lasting_words(self._most * DESK), address_of(helper())

        def serve(desk: Memory) -> None:
            call(_WAIT, desk[LOCK], 1)  # it is free at first
            for _ in as_long_as(lambda: desk[LOCK] != 0):  # which is for ever
                (desk + IS_FREE).exchange(1)
                call(_WAIT, desk[LOCK], 1)
                call(help_out, desk[BLOCK])

        self._serve = c_function(serve)

    def start(self, count: int) -> None:
        """Start threads until there are this many."""
        with self._starting:
            while self._started < min(count, self._most):
                desk, self._started = self._started * DESK, self._started + 1
                self._desks[desk + LOCK] = _new_lock()
                its_desk = [ctypes.addressof(self._desks) + 8 * desk]
                threading.Thread(target=self._serve, args=its_desk, name="fta", daemon=True).start()

    def recruit(self, block: Lanes) -> Lanes:
        """The code for `Team.run` to wake a thread, if one is free."""
        desks, found = words(integer(ctypes.addressof(self._desks))), Variable(0)
        for place in loop(self._most * DESK, DESK):
            desk = desks + place
            with when(found.get() == 0), when((desk + IS_FREE).exchange(0) != 0):
                desk[BLOCK] = block
                call(_WAKE, desk[LOCK])
                found.set(1)
        return found.get() != 0
