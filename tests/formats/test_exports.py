import base64
import json
import zlib

import numpy as np
import pytest
import torch
from hypothesis import given, settings

import bsviz
from bsviz.compute.reference import reference_attention
from bsviz.formats import exports, links, read, snippets
from specs import make, patterns, window

NAME = '"""\nraise SystemExit # {x} \\ ../é\u2028'
SAVED_LINK = (
    "1.eJxFjU0OgjAQhe_y1rOQaFj0Kg0hIx2TxtJqh0KQcHcrmrh83_vbMEtWnyJMQ4g8CgxAUHn2QSptL4RrSMO9V_-q"
    "ZtMSBi7KAebGQYWQSxCFsRum9fHpLz66tNSVEv1U9dHXqjM7X_S4cj7w9P3dOwI71_9ixtoznboKs4xplj_v9jdu4j"
    "l3"
)


@given(patterns())
def test_links_and_stacks_round_trip(pattern):
    pattern = pattern.replace(name=NAME, metadata={NAME: [None, 1.5]})
    assert links.decode(links.encode(pattern)) == pattern
    stack = bsviz.Stack([[pattern, pattern.replace(rules=[])], [pattern]])
    assert read(stack.to_json().encode(), "stack.json").stack == stack


def test_a_version_1_link_keeps_its_meaning():
    assert links.decode(SAVED_LINK) == make(64, 16, window(1), add_blocks=[[3, 0]])


def test_a_link_that_would_be_too_long_is_not_made():
    assert (
        links.encode(bsviz.Pattern.from_mask(np.random.default_rng(0).random((400, 400)) < 0.5))
        is None
    )


@pytest.mark.parametrize(
    "code",
    [
        SAVED_LINK[:-9],
        "2.abc",
        "1.é",
        "1." + base64.urlsafe_b64encode(zlib.compress(bytes(10**7))).decode(),
    ],
    ids=["cut", "later", "letters", "endless"],
)
def test_a_broken_link_is_a_pattern_error(code):
    with pytest.raises(bsviz.PatternError, match="link"):
        links.decode(code)


def test_an_error_in_a_stack_names_its_layer_and_head():
    layers = [[{"seq_len": 8, "block_size": 4}, {"seq_len": 8}]]
    with pytest.raises(bsviz.PatternError, match=r"layers\[0]\[1]: block_size is missing"):
        read(json.dumps({"kind": "stack", "layers": layers}).encode(), "stack.json")


@pytest.mark.filterwarnings("ignore:flex_attention called without")
@pytest.mark.parametrize("write", [snippets.for_bsviz, snippets.for_flex])
@settings(max_examples=4)
@given(patterns(longest=300, sizes=(24, 64)))
def test_a_snippet_runs_and_computes_the_pattern(write, pattern):
    pattern, names = pattern.replace(name=NAME, metadata=[NAME]), {}
    exec(write(pattern), names)
    mask = torch.from_numpy(pattern.token_mask()).to(names["q"].device)
    expected = reference_attention(names["q"], names["k"], names["v"], mask)
    torch.testing.assert_close(names["output"], expected.to(names["output"]), atol=3e-3, rtol=0)
    assert names.get("pattern", pattern) == pattern
    assert ("bsviz" in names) == (write is snippets.for_bsviz)


def test_the_schema_takes_what_bsviz_takes_and_refuses_what_it_refuses():
    jsonschema = pytest.importorskip("jsonschema")
    validator = jsonschema.Draft202012Validator(json.loads(exports.json_schema()))
    validator.check_schema(validator.schema)

    @settings(max_examples=50)
    @given(patterns())
    def check(pattern):
        validator.validate(pattern.to_dict())

    check()
    for rule in (window(-1), window(True), {"radius": 1}, window(1, size=2)):
        assert not validator.is_valid({"seq_len": 8, "block_size": 4, "rules": [rule]})
    assert not validator.is_valid({"seq_len": 0, "block_size": 4})


def test_a_name_makes_a_harmless_file_name():
    assert exports.file_stem(make(1, 1, name="../a b/\x00.exe")) == "a-b-exe"
    assert exports.file_stem(make(1, 1, name="..")) == "pattern"
