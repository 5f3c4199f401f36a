"""Every rule type says all that is true of it, and a new rule needs only its class."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Literal, get_args

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from bsviz.pattern import rules
from bsviz.pattern.growth_order import Order, RuleGrowth
from bsviz.pattern.indices import positions
from bsviz.pattern.rule import Rule
from bsviz.pattern.rules import RULE_TYPES
from bsviz.pattern.scaling import Scale
from specs import make, rule_fields

ROOT = Path(__file__).parents[2]
LENGTH = 40
# `random` has no formula. tests/pattern/test_rules.py checks its draws.
WITH_FORMULA = [name for name in RULE_TYPES if name != "random"]


def units_of(name):
    return get_args(RULE_TYPES[name].model_fields["unit"].annotation)


def own_fields(name):
    return set(RULE_TYPES[name].model_fields) - {"type", "unit", "realised"}


def rules_of(name):
    unit = units_of(name)[0]
    fields = st.fixed_dictionaries(rule_fields(unit, LENGTH)[name])
    return fields.map(lambda drawn: RULE_TYPES[name](unit=unit, **drawn))


def mask_of(rule, length):
    index = positions(length)
    return np.broadcast_to(rule.allows(index[:, None], index, length), (length, length))


def test_every_rule_class_is_a_rule_type():
    classes = {each for each in vars(rules).values() if isinstance(each, type(Rule))}
    assert {each for each in classes if issubclass(each, Rule)} == {Rule, *RULE_TYPES.values()}


@pytest.mark.parametrize("name", RULE_TYPES)
def test_the_strategy_draws_every_field_in_every_unit(name):
    for unit in units_of(name):
        assert set(rule_fields(unit, LENGTH)[name]) == own_fields(name)


def test_the_manual_lists_every_rule_with_its_fields():
    section = (ROOT / "docs/spec.md").read_text("utf-8").split("## Rules\n")[1].split("\n#")[0]
    rows = dict(re.findall(r"^\| `(\w+)` \|([^|]*)\|", section, re.MULTILINE))
    del rows["type"]
    listed = {name: set(re.findall(r"(?<!\()`(\w+)`", cell)) for name, cell in rows.items()}
    assert listed == {name: own_fields(name) for name in RULE_TYPES}


@pytest.mark.parametrize("name", [name for name in RULE_TYPES if name != "mask"])
def test_the_editor_can_add_the_rule_and_show_its_fields(name):
    rule = RULE_TYPES[name](**RULE_TYPES[name].starting_fields)
    assert type(rule).__doc__
    assert make(512, 64, rule).block_mask().any()
    shown = [value for field, value in rule if field not in rule.hidden_fields]
    assert set(map(type, shown)) <= {int, float, str, tuple}


@pytest.mark.parametrize("name", RULE_TYPES)
@settings(max_examples=15)
@given(st.data())
def test_a_rule_has_a_growth_order_and_scales_to_a_valid_rule(name, data):
    rule = data.draw(rules_of(name))
    for causal in (False, True):
        assert (rule.growth(causal) is None) == (rule.fixed_length is not None)
    small = rule.scaled(Scale(LENGTH, 10, 10 / LENGTH))
    assert make(10, 1, small.model_dump()).rules == (small,)


@pytest.mark.parametrize("name", WITH_FORMULA)
@settings(max_examples=25)
@given(st.data(), st.integers(1, LENGTH))
def test_a_cropped_rule_allows_the_same_pairs(name, data, length):
    rule = data.draw(rules_of(name))
    corner = mask_of(rule, LENGTH)[:length, :length]
    assert np.array_equal(mask_of(rule.cropped(LENGTH, length), length), corner)


@pytest.mark.parametrize(
    "name",
    [name for name, rule in RULE_TYPES.items() if rule.key_interval is not Rule.key_interval],
)
@settings(max_examples=50)
@given(st.data())
def test_a_key_interval_holds_exactly_the_allowed_keys(name, data):
    rule, index = data.draw(rules_of(name)), positions(LENGTH)
    interval = rule.key_interval(index[:, None], LENGTH)
    assume(interval is not None)
    assert np.array_equal((interval.first <= index) & (index < interval.end), mask_of(rule, LENGTH))


@pytest.mark.parametrize("name", [name for name in WITH_FORMULA if name != "mask"])
def test_a_rule_says_whether_it_depends_on_the_position(name):
    rule = RULE_TYPES[name](**RULE_TYPES[name].starting_fields)
    mask = mask_of(rule, 300)
    changes_when_shifted = not np.array_equal(mask[1:, 1:], mask[:-1, :-1])
    assert rule.depends_on_position == (changes_when_shifted and not rule.is_random)


def test_an_incomplete_rule_is_refused_where_it_is_defined():
    missing = "allows, depends_on_position, growth, scaled, starting_fields"
    with pytest.raises(TypeError, match=f"Incomplete must define {missing}"):

        class Incomplete(Rule):
            type: Literal["incomplete"] = "incomplete"


@pytest.mark.parametrize("order", [Order.LOG_LINEAR, Order.QUADRATIC])
def test_an_order_that_is_shown_with_a_rate_needs_one(order):
    with pytest.raises(ValueError, match="needs a rate"):
        RuleGrowth(order)


NEW_RULE = '''
class Lag(Rule):
    """The key that is `distance` before the query."""

    type: Literal["lag"] = "lag"
    distance: Count

    starting_fields: ClassVar = {"distance": 2}
    depends_on_position = False

    def allows(self, query, key, length):
        return query - key == self.distance

    def growth(self, causal):
        return RuleGrowth(Order.LINEAR)

    def scaled(self, scale):
        return self._with(distance=scaled_number(self.distance, scale.distance_factor))


'''
USE_OF_NEW_RULE = """
import json
import bsviz
from bsviz.analysis.cost.growth import verdict
from bsviz.formats.exports import json_schema
from bsviz.pattern.editing.downscaling import downscale
from bsviz.ui.shell.rule_editor import STARTING_FIELDS

rule = {"type": "lag", "unit": "tokens", "distance": 40}
pattern = bsviz.Pattern(seq_len=256, block_size=16, rules=[rule])
print(json.dumps({
    "pairs": bsviz.work(pattern).allowed_pairs,
    "order": str(verdict(pattern).order),
    "scaled": downscale(pattern, 64, 16).rules[0].distance,
    "editor": STARTING_FIELDS["lag"],
    "schema": json.loads(json_schema())["$defs"]["Lag"]["required"],
    "round trip": bsviz.Pattern.from_dict(pattern.to_dict()) == pattern,
}))
"""


def test_a_new_rule_needs_only_its_class(tmp_path):
    """The class is added to a copy of the package, as a contributor would add it."""
    shutil.copytree(ROOT / "bsviz", tmp_path / "bsviz")
    file, marker = tmp_path / "bsviz/pattern/rules.py", "# A rule class must be defined above"
    file.write_text(file.read_text("utf-8").replace(marker, NEW_RULE + marker), "utf-8")
    output = subprocess.check_output([sys.executable, "-c", USE_OF_NEW_RULE], cwd=tmp_path)
    assert json.loads(output) == {
        "pairs": 256 - 40,
        "order": "linear",
        "scaled": 10,
        "editor": {"distance": 2},
        "schema": ["type", "distance"],
        "round trip": True,
    }
