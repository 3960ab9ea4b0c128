"""Feature specs that are made to exhaust the reader."""

import json

import pytest
import yaml

import keyrow as kr

pytestmark = pytest.mark.cpu_engine
SPEC = """
feature_spec: {a: &id {dtype: int32, cardinality: 5}, b: *id, c: {<<: *id}, label: {dtype: bool}}
source_spec: {train: [{type: csv, features: [label, a, b, c], files: [x.csv]}]}
channel_spec: {categorical: [a, b, c], label: [label]}
"""


def nested(template, first, levels=6):
    lines = [f"k{n + 1}: &k{n + 1} " + template % ", ".join([f"*k{n}"] * 9) for n in range(levels)]
    return "\n".join([f"k0: &k0 {first}", *lines])


HOSTILE = {
    "aliases": (nested("[%s]", "[x]"), "aliases written out"),
    "merges": (nested("{<<: [%s]}", "{x: 1}"), "aliases written out"),
    "long aliases": (nested("[%s]", "x" * 9000, 4), "aliases written out"),
    "values": ("k: [" + "1," * 400_000 + "]", "400,000 values"),
    "a cycle": ("metadata: &m [*m]", "nested more than 64"),
    "a chain": (
        "k0: &k0 []\n" + "".join(f"k{n + 1}: &k{n + 1} [*k{n}]\n" for n in range(100)),
        "nested more than 64",
    ),
    "depth": ("k: " + "[" * 100_000, "nested more than 64|nesting depth"),
    "base 60": ("k: 1" + ":1" * 20_000, "10,000 characters"),
    "a false flag": ("k: !!bool 7", "does not fit its type"),
    "a false time": ("k: !!timestamp x", "does not fit its type"),
    "a long name": (f"channel_spec: {{label: [{'x' * 9000}]}}", "does not describe 'xxx"),
}


@pytest.mark.parametrize("name", HOSTILE)
def test_a_hostile_spec_is_one_short_message(tmp_path, name):
    text, cause = HOSTILE[name]
    (tmp_path / "feature_spec.yaml").write_text(SPEC + text)
    with pytest.raises(ValueError, match=cause) as refusal:
        kr.data.FeatureSpec.from_yaml(tmp_path)
    assert len(str(refusal.value)) < len(str(tmp_path)) + 200


def test_ordinary_aliases_and_merges_are_read(tmp_path):
    (tmp_path / "feature_spec.yaml").write_text(SPEC)
    spec = kr.data.FeatureSpec.from_yaml(tmp_path)
    assert spec.to_dict() == yaml.safe_load(SPEC) | {"metadata": {}}


def test_the_widest_data_set_that_convert_writes_is_within_the_limit():
    from keyrow._readers.binary.bounded_yaml import _MAX_VALUES

    def values(columns):
        names = [f"c{i}" for i in range(columns)]
        spec = kr.data.FeatureSpec.default([], dict.fromkeys(names, 5)).to_dict()
        text = json.dumps(spec | {"metadata": {"raw_keys": names}})
        return sum(isinstance(event, yaml.NodeEvent) for event in yaml.parse(text))

    assert values(1) + 10_000 * (values(2) - values(1)) < _MAX_VALUES
