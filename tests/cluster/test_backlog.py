"""The rules for retries and losses, with cards that are only functions."""

import random
from collections import Counter
from dataclasses import replace

from hypothesis import given
from hypothesis import strategies as st

from farm.cluster.backlog import Backlog
from farm.model.case import Entry
from farm.model.run.attempt import Purpose
from farm.model.run.fleet import Target
from farm.model.run.result import Failure, Result, Status
from tests.support.benches import make_case

CARDS = [Target("H100", "580", f"GPU-{number}") for number in range(3)]
WRONG = Failure(Status.FAIL, "wrong")


def work(cases, fails=lambda card, m: False, loses=lambda: False, screened=0):
    """All results with their cards, and the cards that were set aside."""
    backlog, results, aside = Backlog("gpu", ["a", "b"], frozenset({"all"})), [], set()
    backlog.queue.add([Entry("s", make_case((m + 1, 8, 8))) for m in range(cases)], CARDS[0].shared)
    for card in CARDS:
        backlog.queue.add([Entry("all", make_case((m + 1, 9, 9))) for m in range(screened)], card)
    while chunks := [
        chunk
        for card in CARDS
        if (chunk := backlog.next_for(card, len(CARDS) - len(aside), card in aside))
    ]:
        for chunk in chunks:
            for entry in chunk.entries:
                if loses():
                    backlog.lose(chunk, "host", "gone")
                    break
                names = [chunk.environment] if chunk.environment else "ab"
                found = [Result(entry, name, None) for name in names]
                if fails(chunk.card, entry.case.m):
                    found[-1] = replace(found[-1], failure=WRONG)
                results += [(chunk.card, each) for each in backlog.deliver(chunk, found)]
            backlog.queue.record(chunk.card.shared, chunk.entries, 0.1 * len(chunk.entries))
            if backlog.retries.is_bad(chunk.card):
                aside.add(chunk.card)
    return backlog, results, aside


@given(st.integers(0, 40), st.integers(0, 5), st.floats(0, 0.4), st.randoms())
def test_whatever_is_lost_each_case_gets_its_rows_once_or_is_given_up(cases, screened, rate, dice):
    backlog, results, _ = work(
        cases, lambda card, m: m % 7 == 0, lambda: dice.random() < rate, screened
    )
    rows = Counter((r.entry, r.environment, r.target) for _, r in results if r.purpose == "first")
    assert set(rows.values()) <= {1}
    assert len(rows) == 2 * (cases + len(CARDS) * screened - len(backlog.given_up))
    assert all((r.entry, r.environment, r.target) in rows for _, r in results)
    assert all(r.target == card for card, r in results if r.target.card and r.purpose == "first")


def test_a_bad_card_is_set_aside_early_and_its_peers_do_the_rest():
    _, results, aside = work(3000, lambda card, m: card == CARDS[1])
    firsts = [card for card, each in results if each.purpose == Purpose.FIRST]
    assert aside == {CARDS[1]} and len(firsts) == 2 * 3000 and firsts.count(CARDS[1]) < 2 * 30


def test_a_card_that_fails_only_now_and_then_is_set_aside_too():
    dice = random.Random(0)
    assert work(3000, lambda card, m: card == CARDS[1] and dice.random() < 0.2)[2] == {CARDS[1]}


def test_a_library_that_fails_everywhere_or_by_chance_gets_no_card_blamed():
    assert not work(300, lambda card, m: True)[2]
    dice = random.Random(0)
    blamed = sum(len(work(150, lambda card, m: dice.random() < 0.5)[2]) for _ in range(40))
    assert blamed <= 0.02 * 40 * len(CARDS)
