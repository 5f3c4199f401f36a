"""The mistakes lab's switches and findings."""

import streamlit as st

from bsviz import wording
from bsviz.figures import quality
from bsviz.figures.row_table import row_table
from bsviz.quality.faulty import Fault
from bsviz.quality.mistakes import TOLERANCE, Lab
from bsviz.ui import widgets

# The switch, what the bug is, and what a pattern needs before it shows.
FAULTS = {
    Fault.UNNORMALISED: (
        "Zero after a dense softmax",
        "The softmax runs over all keys and the mask comes afterwards, so weight is lost.",
        "a row that masks some key",
    ),
    Fault.NO_TRIANGLE: (
        "Causal by blocks only",
        "Future blocks are skipped, but the diagonal block gets no triangle.",
        "a causal pattern with an active diagonal block",
    ),
    Fault.TWICE: (
        "List a block twice",
        "Two rules allow the row's first block, and their lists are simply joined.",
        "a row with two active blocks",
    ),
    Fault.EMPTY_ROW: (
        "Mask an empty row with −10⁹",
        "This empties the query's row of blocks. With a finite mask, all its keys then tie.",
        "an empty row",
    ),
    Fault.PADDING: (
        "Count padding as keys",
        "The last block is loaded whole, with zeros past the end, and those are not masked.",
        "a short, active last block and **Causal** off, since the triangle hides the padding",
    ),
}


def switches() -> tuple[Fault, ...]:
    return tuple(
        fault
        for fault, (title, meaning, _) in FAULTS.items()
        if st.toggle(title, key=f"fault_{fault}", help=meaning, persist_state="session")
    )


def unfolded(lab: Lab, faults: tuple[Fault, ...]) -> None:
    with st.empty():
        if Fault.EMPTY_ROW in faults:
            st.info(
                "This bug needs an empty row, so the query's row of blocks has been switched off."
            )
    st.html(row_table(lab, bool(faults)))
    text = (
        "A *weight* is its exponential over their sum, the *denominator*. The output is the weighted "
        f"sum of the values: **{lab.right.output:.3f}**"
    )
    st.markdown(f"{text}, and with the bugs **{lab.faulty.output:.3f}**." if faults else f"{text}.")
    with st.empty():
        if faults and not lab.wrong_rows:
            needs = "; ".join(FAULTS[fault][2] for fault in faults)
            st.info(f"This pattern hides the bug, which is how bugs survive. It needs {needs}.")
        elif faults and lab.query not in lab.wrong_rows:
            st.info(f"This row is spared, but others are wrong. Try query {lab.wrong_rows[-1]}.")


def _verdict(miss: float | None) -> str:
    if miss is None:
        return ":gray[nothing to test]"
    return ":green[✓ holds]" if miss <= TOLERANCE else f":red[**✗ off by {miss:.3g}**]"


def checks(lab: Lab, faults: tuple[Fault, ...]) -> None:
    st.subheader("Checks that catch them", anchor=False)
    rows = [
        {"Run on every row": check.title, "Right": _verdict(check.right)}
        | ({"With the bugs": _verdict(check.faulty)} if faults else {})
        for check in lab.checks
    ]
    st.table(rows, hide_index=True)


def future(lab: Lab, faults: tuple[Fault, ...]) -> None:
    st.subheader(f"Change token {lab.changed_token}, and see what moves", anchor=False)
    widgets.plot(quality.moves(lab, bool(faults)), "moves")
    if not lab.pattern.causal:
        st.caption("This pattern is not causal, so the past may move.")


def orders(lab: Lab) -> None:
    st.subheader("What is no bug: another order", anchor=False)
    outputs = list(lab.orders.values())
    if len(outputs) < 2:
        st.markdown("This row has fewer than two blocks, so there is nothing to reorder.")
        return
    st.markdown(
        "The kernel visits a row's blocks one by one. In float32, "
        f"{wording.counted(len(outputs), 'order')} of this row's blocks gave outputs from "
        f"{min(outputs):.8f} to {max(outputs):.8f}, {wording.error(max(outputs) - min(outputs))} "
        "apart. Only the rounding can differ."
    )
