"""The diff is as large as the edit, whatever the names and the order."""

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.graphs.building import (
    chain,
    counts,
    diff,
    fingerprint,
    scrambled,
    tangle,
    transformer,
    with_attribute,
    with_insertion,
)

seeded = settings(derandomize=True, deadline=None, max_examples=60, database=None)
seeds = st.integers(0, 1 << 30)
models = st.one_of(
    st.builds(transformer, st.integers(1, 8)),
    st.builds(chain, st.lists(st.sampled_from(["Relu", "Tanh"]), min_size=1, max_size=60)),
    st.builds(lambda n: chain(["Relu", "Tanh", "Relu"] * n), st.integers(1, 30)),
    st.builds(tangle, st.integers(1, 80), seeds),
)
inserted_ops = st.sampled_from(["Relu", "Erf", "Softmax", "Neg"])


@seeded
@given(models, seeds)
def test_renaming_and_reordering_change_nothing(proto, seed):
    other = scrambled(proto, seed)
    found = diff(proto, other)
    assert (found.added, found.removed, found.changed, found.unchanged) == (0, 0, 0, len(proto.graph.node))
    assert found.changes == ()
    assert fingerprint(proto) == fingerprint(other)


@seeded
@given(models, seeds, inserted_ops)
def test_one_insertion_or_removal_is_one_node(proto, seed, op):
    longer = scrambled(with_insertion(proto, seed % len(proto.graph.node), op), seed)
    assert counts(proto, longer) == (1, 0, 0)
    assert counts(longer, proto) == (0, 1, 0)
    assert fingerprint(proto) != fingerprint(longer)


@seeded
@given(models, seeds)
def test_one_attribute_is_one_changed_node(proto, seed):
    other = scrambled(with_attribute(proto, seed % len(proto.graph.node)), seed)
    assert counts(proto, other) == (0, 0, 1)
    assert fingerprint(proto) != fingerprint(other)


@seeded
@given(models, st.lists(st.tuples(seeds, st.none() | inserted_ops), min_size=2, max_size=5), seeds)
def test_several_edits_do_not_cascade(proto, edits, seed):
    other = proto
    for place, op in edits:
        index = place % len(proto.graph.node)
        other = with_insertion(other, index, op) if op else with_attribute(other, index)
    assert 0 < sum(counts(proto, scrambled(other, seed))) <= 3 * len(edits)


@seeded
@given(models, models)
def test_every_node_of_any_two_graphs_is_counted_once(before, after):
    found = diff(before, after)
    assert found.removed + found.changed + found.unchanged == len(before.graph.node)
    assert found.added + found.changed + found.unchanged == len(after.graph.node)
    assert sum(change.size for change in found.changes) == found.added + found.removed + found.changed
