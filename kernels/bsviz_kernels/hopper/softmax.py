"""The arithmetic of the online softmax. It limits the forward pass's speed at small head sizes.

Four threads share a row. The row's maximum and sum are kept as [rows, 4], with one entry per
thread, so that most steps exchange no data between threads.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from bsviz_kernels.options import Options

# Subtracting any number from the scores gives the same softmax. So the maximum is updated only when
# a weight would exceed 2^8. That is rare after a row's first tile, so the sums are seldom rescaled.
RESCALE_THRESHOLD = gl.constexpr(8.0)


@gluon.jit
def by_thread(values: gl.tensor) -> gl.tensor:
    """Views a product of [rows, columns] as [rows, 4 threads, columns / 4]. No data moves."""
    ROWS: gl.constexpr = values.shape[0]
    COLUMNS: gl.constexpr = values.shape[1]
    pairs = values.reshape([ROWS, COLUMNS // 8, 4, 2]).permute((0, 2, 1, 3))
    return pairs.reshape([ROWS, 4, COLUMNS // 4])


@gluon.jit
def spread(entries: gl.tensor, like: gl.tensor) -> gl.tensor:
    """Expands [rows, 4] to the shape of `like`. Each element gets its own thread's entry."""
    ROWS: gl.constexpr = like.shape[0]
    COLUMNS: gl.constexpr = like.shape[1]
    shaped = by_thread(like)
    entries = gl.convert_layout(entries, gl.SliceLayout(2, shaped.type.layout), assert_trivial=True)
    pairs = entries[:, :, None].broadcast_to(shaped.shape).reshape([ROWS, 4, COLUMNS // 8, 2])
    expanded = pairs.permute((0, 2, 1, 3)).reshape([ROWS, COLUMNS])
    return gl.convert_layout(expanded, like.type.layout, assert_trivial=True)


@gluon.constexpr_function
def _update_max_ptx(threshold: float) -> str:
    """PTX that updates the maxima of a warp's rows if any would grow by more than `threshold`.

    The operands come in pairs, for a thread's two rows: new maxima, rescale factors, this tile's
    maxima, and old maxima.
    """
    update = "".join(
        f"shfl.sync.bfly.b32 b, ${4 + row}, 1, 31, -1; max.f32 a, b, ${4 + row};"
        f"shfl.sync.bfly.b32 b, a, 2, 31, -1; max.f32 a, a, b; max.f32 ${row}, a, ${6 + row};"
        f"sub.f32 a, ${6 + row}, ${row}; ex2.approx.ftz.f32 ${2 + row}, a;"
        for row in range(2)
    )
    return (
        "{ .reg .pred p; .reg .f32 a, b;"
        "mov.f32 $0, $6; mov.f32 $1, $7; mov.f32 $2, 1.0; mov.f32 $3, 1.0;"
        f"sub.f32 a, $4, $6; sub.f32 b, $5, $7; max.f32 a, a, b; setp.gt.f32 p, a, {threshold};"
        f"vote.sync.any.pred p, p, -1; @!p bra.uni done; {update} done: }}"
    )


@gluon.jit
def _thread_max(scores: gl.tensor) -> gl.tensor:
    """Each thread's maximum in each row, as [rows, 4]."""
    shaped = by_thread(scores)
    # Each comparison waits for the one before it, so two short chains are faster than a long one.
    chains = shaped.reshape([shaped.shape[0], 4, 2, shaped.shape[2] // 2])
    largest = gl.max(gl.max(chains, 3), 2)
    return gl.convert_layout(largest, gl.SliceLayout(2, shaped.type.layout), assert_trivial=True)


@gluon.jit
def softmax_step(scores: gl.tensor, row_max: gl.tensor, log2_scale: gl.tensor) -> tuple:
    """Runs one step of the online softmax on `scores`, [rows, TILE_N].

    Returns the weights, [rows, TILE_N], and three tensors of [rows, 4]: the sums of the weights,
    the new `row_max`, and the factor that rescales earlier sums to it.
    """
    tile_max = _thread_max(scores) * log2_scale
    row_max, rescale = gl.inline_asm_elementwise(
        _update_max_ptx(RESCALE_THRESHOLD),
        "=&f,=&f,=&f,=&f,f,f,f,f",
        [tile_max, row_max],
        (gl.float32, gl.float32),
        False,
        2,
    )
    weights = gl.exp2(scores * log2_scale - spread(row_max, scores))
    return weights, gl.sum(by_thread(weights), 2), row_max, rescale


@gluon.constexpr_function
def _rescale_ptx(count: int) -> str:
    """PTX that multiplies values by factors, unless all the factors of the warp are 1.

    The operands are `count` results, `count` values and `count` factors. Factors 0 and 2 belong to
    a thread's two rows.
    """
    factors = 2 * count
    products = "".join(f"mul.f32 ${at}, ${at}, ${factors + at};" for at in range(count))
    return (
        f"{{ .reg .pred p; setp.neu.f32 p, ${factors}, 1.0; setp.neu.or.f32 p, ${factors + 2}, 1.0, p;"
        f"vote.sync.any.pred p, p, -1; @!p bra.uni done; {products} done: }}"
    )


@gluon.constexpr_function
def _rescale_constraints(count: int) -> str:
    return ",".join(["=f"] * count + [str(at) for at in range(count)] + ["f"] * count)


@gluon.jit
def rescaled(numerator: gl.tensor, rescale: gl.tensor) -> gl.tensor:
    """Multiplies `numerator`, [rows, PADDED_HEAD_SIZE], by `rescale`, [rows, 4].

    A warp skips this if all its factors are 1. That needs assembly, because Gluon has no branch
    that each warp takes separately.
    """
    COUNT: gl.constexpr = numerator.shape[1] // 2
    operands = [numerator, spread(rescale, numerator)]
    return gl.inline_asm_elementwise(
        _rescale_ptx(COUNT), _rescale_constraints(COUNT), operands, gl.float32, False, COUNT
    )


@gluon.jit
def instruction(NAME: gl.constexpr, values: gl.tensor, PURE: gl.constexpr = True) -> gl.tensor:
    """Applies the PTX instruction NAME to each float32 element."""
    return gl.inline_asm_elementwise(NAME + ".f32 $0, $1;", "=f,f", [values], gl.float32, PURE, 1)


@gluon.jit
def capped(products: gl.tensor, call_options: Options) -> gl.tensor:
    """Like `scores.capped`, with the hardware's tanh, which is accurate enough for 16-bit inputs."""
    if call_options.tanh_scale is not None:
        products = instruction("tanh.approx", products * call_options.tanh_scale)
    return products


@gluon.jit
def computed_now(values: gl.tensor) -> gl.tensor:
    """Returns `values`, and stops the compiler from computing them later than this point."""
    return instruction("mov", values, PURE=False)
