"""What is legal in a pattern but surely unmeant."""

import numpy as np

from bsviz.analysis.work import empty_tokens
from bsviz.pattern import Pattern
from bsviz.pattern.layout import block_list, dense_blocks
from bsviz.pattern.rules import Global, Prefix


def warnings_for(pattern: Pattern) -> list[str]:
    """Plain sentences, each with its mend. They hold none of the user's own text."""
    found = []
    empty = empty_tokens(pattern)
    if len(empty):
        subject = "1 query token has" if len(empty) == 1 else f"{len(empty):,} query tokens have"
        found.append(
            f"{subject} no allowed key, starting at token {empty[0]:,}; the output there is 0. "
            "A window of radius 0 lets each attend itself."
        )
    for index, rule in enumerate(pattern.rules):
        length = pattern.length_for(rule)
        if isinstance(rule, Prefix) and _leaks(pattern, rule):
            found.append(
                f"rules[{index}] is a prefix in blocks, so after the prefix a token still sees the "
                "future tokens of its own block. Give it in tokens."
            )
        if isinstance(rule, Global):
            outside = sorted({at for at in rule.positions if not -length <= at < length})
            if outside:
                found.append(
                    f"rules[{index}] lists position {outside[0]:,}, which is ignored because there "
                    f"are only {length:,} {rule.unit}."
                )
    if pattern.add_blocks:
        added = block_list(pattern.add_blocks)
        idle = np.unique(added[~dense_blocks(pattern)[added[:, 0], added[:, 1]]], axis=0)
        if len(idle):
            found.append(
                f"{len(idle):,} of the added blocks, such as {idle[0].tolist()}, stay off because "
                "causality or a document boundary forbids all their pairs."
            )
    return found


def _leaks(pattern: Pattern, rule: Prefix) -> bool:
    after_prefix = pattern.seq_len - rule.size * pattern.block_size
    return (
        rule.unit == "blocks" and not pattern.causal and min(pattern.block_size, after_prefix) > 1
    )
