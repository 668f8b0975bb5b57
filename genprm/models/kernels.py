"""Loops that Numba compiles for the processor at hand, where torch would need many passes over memory.

They share a file because Numba's store of compiled code notices a change only in a function's own file.
A loop that takes `part` and `parts` does that share of the work, for `torch_hooks.on_each_thread`.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from genprm.models import torch_hooks
from genprm.models.attention import PAGE

Array = NDArray[Any]
BLOCK = 4  # queries that read a page together
_MIXED = 64  # channels
_SERIES = tuple(np.float32(1 / math.factorial(power)) for power in range(7, -1, -1))


def _compiled(function: Callable[..., Any]) -> Any:
    # With leave to reorder sums, freshly compiled code and stored code would round differently.
    loop = numba.njit(function, nogil=True, error_model="numpy", fastmath={"nnan", "nsz"})
    with suppress(RuntimeError):  # no folder can be written, so each process compiles it again
        loop.enable_caching()
    return loop


@_compiled
def _pair_up(row: Array, paired: Array) -> None:
    half = len(row) // 2
    differences = paired[half:]
    for place in range(half):
        paired[place] = row[2 * place] + row[2 * place + 1]
        differences[place] = row[2 * place] - row[2 * place + 1]


@_compiled
def _turn(row: Array, turned: Array, spare: Array) -> float:
    """Multiply by a Hadamard matrix, which mixes up to 64 channels. Returns the factor that restores the length."""
    for place in range(len(row)):
        turned[place] = row[place]
    mixed = 1
    while mixed < _MIXED and len(row) % (4 * mixed) == 0:
        _pair_up(turned, spare)
        _pair_up(spare, turned)
        mixed *= 4
    return float(1 / np.sqrt(mixed))


@_compiled
def _round(row: Array, whole: Array, top: int, zero: int) -> float:
    """To integers within `top` of `zero`. Returns their scale."""
    bits, most = row.view(np.int32), np.int32(1 << 28)  # floats without a sign sort as their bits do; this is 3e-29
    for place in range(len(row)):
        most = max(most, np.int32(bits[place] & 0x7FFFFFFF))
    scale = np.int32(most).view(np.float32) / top
    factor = np.float32(1 / scale)
    for place in range(len(row)):
        whole[place] = np.int32(np.rint(row[place] * factor)) + zero
    return float(scale)


@_compiled
def round_rows(part: int, parts: int, rows: Array, whole: Array, scales: Array, top: int, zero: int) -> None:
    turned, spare = np.empty_like(rows[0]), np.empty_like(rows[0])
    for row in range(part * len(rows) // parts, (part + 1) * len(rows) // parts):
        shrink = _turn(rows[row], turned, spare)
        scales[row] = shrink * _round(turned, whole[row], top, zero)


@_compiled
def write_pages(
    part: int, parts: int, cache: tuple[Array, ...], new: tuple[Array, ...], where: Array, top: int
) -> None:
    """`new` are keys and values, by token, head and channel. `where` has each token's page and place."""
    (keys, values, scales), (new_keys, new_values) = cache, new
    count, heads, width = new_keys.shape
    turned, spare, key = np.empty(width, np.float32), np.empty(width, np.float32), np.empty(width, keys.dtype)
    for task in range(part * heads * count // parts, (part + 1) * heads * count // parts):
        head, token = divmod(task, count)
        page, place = where[token, 0] + head, where[token, 1]
        shrink = _turn(new_keys[token, head], turned, spare)
        scales[page, 0, place] = shrink * _round(turned, key, top, 0)
        for channel in range(width):
            keys[page, channel, place] = key[channel]
        scales[page, 1, place] = _round(new_values[token, head], values[page, place], top, 0)


def _adder(count: int, lanes: int) -> Any:
    """`sums[:count] += weights[:count] @ table`, for a table of integers, `lanes` columns at a time.

    Meanwhile it fetches the table `later`. This is written for LLVM itself, because Numba would keep the sums in
    memory and not in registers.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        arrays = [
            context.make_array(kind)(context, builder, each)
            for kind, each in zip(signature.args, arguments, strict=True)
        ]
        (depth, width), index = cgutils.unpack_tuple(builder, arrays[2].shape), cgutils.intp_t
        floats = ir.VectorType(ir.FloatType(), lanes)
        integers = ir.VectorType(context.get_data_type(signature.args[2].dtype), lanes)

        def at(array: int, row: Any, column: Any, kind: Any) -> Any:
            item = cgutils.get_item_pointer(context, builder, signature.args[array], arrays[array], [row, column])
            return builder.bitcast(item, kind.as_pointer())

        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        prefetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        totals = [cgutils.alloca_once(builder, floats) for _ in range(count)]
        with cgutils.for_range_slice(builder, index(0), width, index(lanes)) as (column, _):
            for row, total in enumerate(totals):
                builder.store(builder.load(at(0, index(row), column, floats), align=4), total)
            with cgutils.for_range(builder, depth) as loop:
                builder.call(prefetch, [at(3, loop.index, column, ir.IntType(8)), *map(cgutils.int32_t, (0, 2, 1))])
                numbers = builder.sitofp(builder.load(at(2, loop.index, column, integers), align=1), floats)
                for row, total in enumerate(totals):
                    weight = builder.load(at(1, index(row), loop.index, ir.FloatType()))
                    first = builder.insert_element(floats(None), weight, index(0))
                    spread = builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), lanes)(None))
                    product = builder.fmul(spread, numbers, flags=["contract"])
                    builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)
            for row, total in enumerate(totals):
                builder.store(builder.load(total), at(0, index(row), column, floats), align=4)

    return intrinsic(lambda _, sums, weights, table, later: (numba.void(sums, weights, table, later), emit))


_add_for_one = _adder(1, PAGE)
_add_for_block = _adder(BLOCK, PAGE if torch_hooks.has_avx512() else 16)  # as many sums as the registers hold


@_compiled
def _add(sums: Array, weights: Array, table: Array, later: Array, count: int) -> None:
    if count == 1:
        _add_for_one(sums, weights, table, later)
    else:
        _add_for_block(sums, weights, table, later)


@_compiled
def _softmax(scores: Array) -> None:
    """Numba's `exp` takes one number at a time. This series for the 32nd root of it takes many."""
    ceiling, total = np.int32(-(2**31)), 0
    for place in range(len(scores)):
        ceiling = max(ceiling, np.int32(np.ceil(scores[place])))  # only integers are compared many at a time
    for place in range(len(scores)):
        x, weight = max(scores[place] - np.float32(ceiling), np.float32(-40)) * np.float32(1 / 32), np.float32(0)
        for term in _SERIES:
            weight = weight * x + term
        for _ in range(5):
            weight *= weight
        scores[place] = weight
        total += int(np.int32(weight * np.float32(2**30)))  # integers add up alike in any order
    factor = np.float32(2**30 / total)
    for place in range(len(scores)):
        scores[place] *= factor


@_compiled
def attend(
    part: int, parts: int, cache: tuple[Array, ...], queries: Array, plan: tuple[Array, ...], output: Array
) -> None:
    """`queries` and `output` are by token, key head, member of that head's group, and channel.

    A row is a token's member. `plan` has the pages of each sequence, the position of each token, and for each block of
    rows its sequence, its first row and its count. In `cache`, a page's heads follow its number.
    """
    (keys, values, scales), (held, positions, blocks) = cache, plan
    _, heads, group, width = queries.shape
    asked, spare = np.zeros((BLOCK, width), np.float32), np.empty(width, np.float32)
    scores, sums = np.zeros((BLOCK, held.shape[1] * PAGE), np.float32), np.zeros((BLOCK, values.shape[2]), np.float32)
    for task in range(part * heads * len(blocks) // parts, (part + 1) * heads * len(blocks) // parts):
        head, (line, first, count) = task // len(blocks), blocks[task % len(blocks)]
        length = positions[(first + count - 1) // group] + 1
        pages = held[line, : (length + PAGE - 1) // PAGE]
        for row in range(count):
            shrink = np.float32(_turn(queries[(first + row) // group, head, (first + row) % group], asked[row], spare))
        scores[:, : len(pages) * PAGE] = 0
        for number, page in enumerate(pages):
            later = keys[pages[(number + 1) % len(pages)] + head]
            _add(scores[:, number * PAGE :], asked, keys[page + head], later, count)
        for row in range(count):
            seen = positions[(first + row) // group] + 1
            _rescale(scores[row], scales, pages, head, 0, shrink)
            _softmax(scores[row, :seen])
            _rescale(scores[row], scales, pages, head, 1, np.float32(1))
            scores[row, seen:length] = 0
        sums[:] = 0
        for number, page in enumerate(pages):
            later = values[pages[(number + 1) % len(pages)] + head]
            _add(sums, scores[:, number * PAGE :], values[page + head, : length - number * PAGE], later, count)
        for row in range(count):
            result = output[(first + row) // group, head, (first + row) % group]
            for channel in range(width):
                result[channel] = sums[row, channel]


@_compiled
def _rescale(scores: Array, scales: Array, pages: Array, head: int, side: int, factor: float) -> None:
    for number, page in enumerate(pages):
        part = scores[number * PAGE :]
        for place in range(PAGE):
            part[place] *= scales[page + head, side, place] * factor
