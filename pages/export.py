"""Take the pattern elsewhere: as a link, a file or code."""

from collections.abc import Callable

import streamlit as st

from bsviz.errors import PatternError
from bsviz.figures.blocks import pattern_png
from bsviz.formats import exports, links, snippets
from bsviz.ui import results, state, widgets

LONGEST_SHOWN_CODE = 20_000
pattern = state.pattern()
stem = exports.file_stem(pattern)


def download(label: str, file_name: str, data: Callable[[], bytes | str]) -> None:
    st.download_button(label, data, file_name, on_click="ignore", icon=":material/download:")


widgets.heading("Export", "Take this pattern to a colleague, a file or your own model.")
st.subheader("Link", anchor=False)
if code := links.encode(pattern):
    st.code(widgets.link("", **{links.PARAMETER: code}), language=None)
    st.caption("It holds the whole pattern, painted blocks included. The server stores nothing.")
else:
    st.info("This pattern is too large for a link. Send the file instead: it holds everything.")
    download("Pattern file", f"{stem}.json", pattern.to_json)

st.subheader("Files", anchor=False)
with st.container(horizontal=True):
    download("JSON spec", f"{stem}.json", pattern.to_json)
    download("JSON Schema", "bsviz-pattern.schema.json", exports.json_schema)
    download("Picture", f"{stem}.png", lambda: pattern_png(pattern, results.owners(pattern)))
units = ["blocks", "tokens"] if pattern.seq_len <= exports.MAX_TOKEN_SIDE else ["blocks"]
with st.container(horizontal=True, vertical_alignment="bottom"):
    unit = st.selectbox("A mask over", units, width=140, help="Tokens are offered up to 8,192.")
    download(".npy", f"{stem}-{unit}.npy", lambda: exports.as_npy(exports.mask(pattern, unit)))
    download(".csv", f"{stem}-{unit}.csv", lambda: exports.as_text(exports.mask(pattern, unit)))
    download(
        "CSR (.npz)", f"{stem}-{unit}.npz", lambda: exports.as_csr(exports.mask(pattern, unit))
    )
if unit == "blocks" and (loss := exports.block_mask_loss(pattern)):
    st.caption(f"This loses detail: {loss}.")

st.subheader("Code", anchor=False)
programs = {"bsviz": snippets.for_bsviz, "FlexAttention": snippets.for_flex}
for tab, (name, write) in zip(st.tabs(list(programs)), programs.items(), strict=True):
    with tab:
        try:
            program = write(pattern)
        except PatternError as error:
            st.info(widgets.plain(str(error)))
            continue
        download(f"{name} script", f"run-{stem}-{name.lower()}.py", program.encode)
        if len(program) <= LONGEST_SHOWN_CODE:
            st.code(program)
        else:
            st.caption("The script is too long to show here.")
