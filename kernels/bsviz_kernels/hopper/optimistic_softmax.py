"""A step of the online softmax that usually does not look for the tile's maximum.

It computes the weights with the maximum of the earlier tiles. Their sum shows whether any is too
large, and only then the warp finds the maximum and makes a second attempt. The step is written in
assembly, because Gluon has no branch that each warp takes separately.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from bsviz_kernels.hopper.softmax import by_thread, spread

# A key that is more than 2**10 above the others takes nearly all of its row's weight. Rounding that
# weight would then be the row's largest error, so a second attempt makes it exactly 1.
LARGEST_SUM = gl.constexpr(2.0**10)


@gluon.constexpr_function
def _step_ptx(count: int, largest_sum: float) -> str:
    """PTX for one thread's `count` scores. They come in pairs that alternate between its two rows.

    There are eight groups of `count` operands, in the order of the names below. Each row has two
    chains of comparisons and of additions, so that an instruction seldom waits for the last one.
    """
    weights, sums, new_maxima, factors, scores, old_maxima, scale, needs_max = (
        [f"${group * count + at}" for at in range(count)] for group in range(8)
    )
    rows = [at // 2 % 2 for at in range(count)]

    def chains(operation: str, values: list[str]) -> str:
        """Reduces `values` to total0 and total1, for the two rows."""
        firsts = "".join(f"mov.f32 chain{at}, {values[at]};" for at in range(4))
        others = "".join(
            f"{operation}.f32 chain{at % 4}, chain{at % 4}, {values[at]};" for at in range(4, count)
        )
        ends = f"{operation}.f32 total0, chain0, chain1; {operation}.f32 total1, chain2, chain3;"
        return firsts + others + ends

    update_maxima = "".join(
        f"mul.f32 a, total{row}, {scale[0]};"
        "shfl.sync.bfly.b32 b, a, 1, 31, -1; max.f32 a, a, b;"
        "shfl.sync.bfly.b32 b, a, 2, 31, -1; max.f32 a, a, b;"
        f"max.f32 a, a, top{row}; sub.f32 b, top{row}, a; mov.f32 top{row}, a;"
        f"ex2.approx.ftz.f32 factor{row}, b;"
        for row in range(2)
    )
    weigh = "".join(
        f"neg.f32 b, top{row}; fma.rn.f32 a, {score}, {scale[0]}, b;ex2.approx.ftz.f32 {weight}, a;"
        for row, score, weight in zip(rows, scores, weights, strict=True)
    )
    results = "".join(
        f"mov.f32 {sums[at]}, total{row}; mov.f32 {new_maxima[at]}, top{row};"
        f"mov.f32 {factors[at]}, factor{row};"
        for at, row in enumerate(rows)
    )
    return (
        "{ .reg .pred has_max, again; .reg .f32 a, b, top<2>, factor<2>, total<2>, chain<4>;"
        f"mov.f32 top0, {old_maxima[0]}; mov.f32 top1, {old_maxima[2]};"
        "mov.f32 factor0, 1.0; mov.f32 factor1, 1.0;"
        f"setp.ne.s32 has_max, {needs_max[0]}, 0; @!has_max bra.uni weigh;"
        f"find_max: setp.eq.s32 has_max, 0, 0; {chains('max', scores)} {update_maxima}"
        f"weigh: {weigh} {chains('add', weights)}"
        f"max.f32 a, total0, total1; setp.gt.and.f32 again, a, {largest_sum}, !has_max;"
        f"vote.sync.any.pred again, again, -1; @again bra.uni find_max; {results} }}"
    )


@gluon.constexpr_function
def _step_constraints(count: int) -> str:
    return ",".join(["=&f"] * 4 * count + ["f"] * 3 * count + ["r"] * count)


@gluon.jit
def _either(one: gl.tensor, other: gl.tensor) -> gl.tensor:
    return one


@gluon.jit
def _per_thread(values: gl.tensor, like: gl.tensor) -> gl.tensor:
    """The inverse of `spread`. `like` is [rows, 4]."""
    entries = gl.reduce(by_thread(values), 2, _either)
    return gl.convert_layout(entries, like.type.layout, assert_trivial=True)


@gluon.jit
def optimistic_softmax_step(
    scores: gl.tensor, row_max: gl.tensor, log2_scale: gl.tensor, needs_max: gl.tensor
) -> tuple:
    """Takes and returns the same as `softmax_step`. `needs_max` skips the first attempt."""
    COUNT: gl.constexpr = scores.shape[1] // 2
    weights, sums, new_max, rescale = gl.inline_asm_elementwise(
        _step_ptx(COUNT, LARGEST_SUM),
        _step_constraints(COUNT),
        [
            scores,
            spread(row_max, scores),
            gl.full_like(scores, log2_scale),
            gl.full_like(scores, needs_max.to(gl.int32), dtype=gl.int32),
        ],
        (gl.float32, gl.float32, gl.float32, gl.float32),
        False,
        COUNT,
    )
    return (
        weights,
        _per_thread(sums, row_max),
        _per_thread(new_max, row_max),
        _per_thread(rescale, row_max),
    )
