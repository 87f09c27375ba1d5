"""Fallback, and the rules that act on a whole list."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from recsys_spark.core.interactions import Interactions
from recsys_spark.core.scale import Scale
from recsys_spark.scoring.blend import Blend, Interleave
from recsys_spark.scoring.given_lists import GivenLists
from recsys_spark.scoring.lists import ListBuilder, ListRules
from recsys_spark.scoring.popular import BayesianAverage, ItemScores
from recsys_spark.scoring.scorer import Batch

N = 200


def ranking(*items):
    scores = np.full(N, np.nan, np.float32)
    scores[list(items)] = -np.arange(len(items))
    return ItemScores(scores)


def user(*seen):
    return Batch.unseen(Interactions.of(np.array([0, len(seen)]), np.array(seen)), N)


def genres(of_item):
    return sparse.csr_matrix((np.ones(N), [of_item(item) for item in range(N)], np.arange(N + 1)))


def listed(builder, batch, n):
    found = builder.lists("model", batch, n)
    return [
        (item, builder.sources[source])
        for item, source in zip(found.items[0], found.sources[0], strict=True)
        if item >= 0
    ]


def test_a_short_list_is_filled_by_the_next_model_and_then_popularity():
    builder = ListBuilder({"popularity": ranking(*range(N)), "next": ranking(9, 7), "model": ranking(7, 1)})
    assert listed(builder, user(1), 4) == [(7, "model"), (9, "next"), (0, "popularity"), (2, "popularity")]


def test_a_user_who_has_seen_all_but_three_gets_those_three():
    builder = ListBuilder({"model": ranking(5), "popularity": ranking(*range(N))})
    assert [item for item, _ in listed(builder, user(*range(3, N)), 10)] == [0, 1, 2]
    assert listed(builder, user(*range(N)), 10) == []


def test_a_genre_cap_looks_as_deep_as_it_must():
    scorers = {"model": ranking(*range(N)), "popularity": ranking(*range(N))}
    builder = ListBuilder(scorers, ListRules(genres(lambda item: item // 190), max_per_genre=2))
    assert listed(builder, user(), 5) == [(item, "model") for item in (0, 1, 190, 191)]


def test_diversity_trades_score_for_new_genres():
    scorers = {"model": ranking(*range(N)), "popularity": ranking(*range(N))}
    found = {
        share: [
            item
            for item, _ in listed(
                ListBuilder(scorers, ListRules(genres(lambda item: item // 5), diversity=share)), user(), 3
            )
        ]
        for share in (0.01, 0.9)
    }
    assert found == {0.01: [0, 1, 2], 0.9: [0, 5, 10]}


def test_fatigue_yields_when_nothing_else_is_left_and_spares_a_files_list():
    builder = ListBuilder({"model": ranking(0, 1, 2), "popularity": ranking(3)}, others={"list_file": GivenLists()})
    batch = replace(
        user(), tired=(np.array([0, 1]), np.array([0], np.int32)), given=(np.array([0, 1]), np.array([0], np.int32))
    )
    assert [item for item, _ in listed(builder, batch, 4)] == [1, 2, 3, 0]
    assert builder.lists("list_file", batch, 2).items.tolist() == [[0, 3]]


def test_a_promotions_slot_survives_a_genre_cap_and_fatigue():
    scorers, slots = {"model": ranking(*range(N)), "popularity": ranking()}, ((np.arange(N) == 35, 1),)
    tired = replace(user(), tired=(np.array([0, 1]), np.array([35], np.int32)))
    for cap, batch, expected in ((1, user(), [0, 1, 3, 35]), (None, tired, [0, 1, 2, 35])):
        builder = ListBuilder(scorers, ListRules(genres(lambda item: item % 11), cap, slots=slots))
        assert [item for item, _ in listed(builder, batch, 4)] == expected


def test_a_boost_divides_an_items_rank():
    boosts = np.ones(N)
    boosts[[0, 11]] = 0.3, 6
    builder = ListBuilder(
        {"model": ranking(*range(N)), "popularity": ranking()}, ListRules(genres(lambda item: 0), boosts=boosts)
    )
    assert [item for item, _ in listed(builder, user(), 5)] == [11, 1, 2, 0, 3]


def test_new_items_take_the_last_slots_and_give_back_those_they_cannot_fill():
    scorers = {"model": ranking(*range(100)), "popularity": ranking(*range(N))}
    list_rules = ListRules(
        genres(lambda item: 0), new_item_slots=2, new_items=np.arange(N) == 150, by_content=ranking(3, 150)
    )
    assert listed(ListBuilder(scorers, list_rules), user(), 4) == [
        (0, "model"),
        (1, "model"),
        (150, "new_item"),
        (2, "model"),
    ]


def test_an_interleave_takes_six_and_four_without_repeats():
    scorer = Interleave(ranking(*range(20)), ranking(2, 50, 0, 51, 52, 53, 54), 0.6)
    assert scorer.top(user(), 10)[0].tolist() == [[0, 1, 2, 3, 4, 5, 50, 51, 52, 53]]


def test_a_blend_moves_from_one_order_to_the_other():
    orders = [
        Blend(ranking(0, 1, 2, 3), ranking(3, 2, 1, 0), weight, 3).top(user(), 3)[0].tolist() for weight in (0.4, 0.6)
    ]
    assert orders == [[[0, 1, 2]], [[2, 1, 0]]]


def test_a_prediction_beyond_the_scale_is_clipped_to_it():
    ratings = BayesianAverage(np.array([-3, 2.5, 9], np.float32), None)
    found = ListBuilder({"popularity": ratings}).predict(
        "popularity", user(), np.zeros(3, int), np.arange(3), Scale.of("ratings", 1, 5)
    )
    assert found.tolist() == [1, 2.5, 5]
