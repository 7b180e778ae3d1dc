"""Tests selectors, and the labels that they can find."""

import pytest

from farm.model.errors import UserError
from farm.store.location import Store
from farm.store.selector import check_labels, select
from farm.workflows.results import load_results
from tests.support.rows import make_result, store_run


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("store")
    store_run(folder, [make_result(1)], "20260101-000000-aaaaaa", labels={"team": "a, b"})
    pair = [make_result(2, driver="590"), make_result(3, driver="590", environment="candidate")]
    store_run(folder, pair, "20260102-000000-bbbbbb", job="nightly")
    store_run(folder, [make_result(4)], "20260103-000000-cccccc")
    return Store(folder)


@pytest.mark.parametrize(
    "selector, sizes",
    [
        ("latest", [4]),
        ("latest~2", [1]),
        ("20260102-000000-bbbbbb", [2, 3]),
        ("20260102", [2, 3]),
        ("driver=580.1", [1, 4]),
        ("library=1.2.3, environment=candidate", [3]),
        ("job=nightly", [2, 3]),
        ("team=a, b", [1]),
        ("m=2", [2]),
        ("driver=580.1,latest~1", [1]),
        ("latest~1,m=3", [3]),
        ("latest,status=fail", []),
    ],
)
def test_selectors_find_their_rows(store, selector, sizes):
    assert load_results(selector, store=store.root)["m"].tolist() == sizes


@pytest.mark.parametrize(
    "selector, message",
    [
        ("driver=470", "the store has 580.1, 590"),
        ("team=c", "the store has a, b"),
        ("drivr=590", 'did you mean "driver"'),
        ("latest,status=fial", 'did you mean "fail"'),
        ("latest,environment=candidate,status=fail", "the store has default"),
        ("latest~3", "the oldest is latest~2"),
        ("2026", "3 runs"),
        ("yesterday", "the store has 20260103-000000-cccccc"),
        ("", "nothing matches"),
        ("m=many", "not a valid value of m"),
    ],
)
def test_a_selector_that_finds_nothing_says_what_there_is(store, selector, message):
    with pytest.raises(UserError, match=message):
        select(store, selector)


@pytest.mark.parametrize("labels", [{"driver": "x"}, {"a b": "x"}, {"a": ""}, {"a": "x,b=y"}])
def test_labels_that_could_not_be_selected_are_refused(labels):
    with pytest.raises(UserError, match="label"):
        check_labels(labels)
