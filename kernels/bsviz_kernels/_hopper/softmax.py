"""The online softmax's arithmetic, which bounds the forward pass at small head sizes."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from bsviz_kernels._hopper.fragments import per_row

# Finite, so that a row with no allowed key yet gives exp2(-inf - peak) = 0 and never NaN.
NO_PEAK = gl.constexpr(-3.0e38)
# A softmax may be measured against any number. The peak moves only when a weight would pass 2^8,
# which after a row's first tile is rare, so the sums seldom need rescaling.
PEAK_SLACK = gl.constexpr(8.0)


@gluon.jit
def weigh(scores: gl.tensor, peak: gl.tensor, log2_scale: gl.tensor) -> tuple:
    highest = gl.max(scores, 1) * log2_scale
    peak = gl.where(highest > peak + PEAK_SLACK, highest, peak)
    return gl.exp2(scores * log2_scale - peak[:, None]), peak


@gluon.constexpr_function
def _shrinking_code(count: int) -> str:
    """Operands: `count` results, as many values, and as many factors. Those at 0 and 2 belong to a
    thread's two rows."""
    factors = 2 * count
    products = "".join(f"mul.f32 ${at}, ${at}, ${factors + at};" for at in range(count))
    return (
        f"{{ .reg .pred p; setp.neu.f32 p, ${factors}, 1.0; setp.neu.or.f32 p, ${factors + 2}, 1.0, p;"
        f"vote.sync.any.pred p, p, -1; @!p bra.uni done; {products} done: }}"
    )


@gluon.constexpr_function
def _shrinking_operands(count: int) -> str:
    return ",".join(["=f"] * count + [str(at) for at in range(count)] + ["f"] * count)


@gluon.jit
def shrunk(numerator: gl.tensor, shrink: gl.tensor) -> gl.tensor:
    """numerator × shrink, which a warp skips if all its factors are 1. Gluon has no branch that
    warps take on their own, hence the assembly."""
    COUNT: gl.constexpr = numerator.shape[1] // 2
    operands = [numerator, per_row(shrink, numerator)]
    return gl.inline_asm_elementwise(
        _shrinking_code(COUNT), _shrinking_operands(COUNT), operands, gl.float32, False, COUNT
    )


@gluon.jit
def instruction(NAME: gl.constexpr, values: gl.tensor, PURE: gl.constexpr = True) -> gl.tensor:
    return gl.inline_asm_elementwise(NAME + ".f32 $0, $1;", "=f,f", [values], gl.float32, PURE, 1)


@gluon.jit
def pinned(values: gl.tensor) -> gl.tensor:
    """The same values, but the compiler must have computed them by this point."""
    return instruction("mov", values, PURE=False)
