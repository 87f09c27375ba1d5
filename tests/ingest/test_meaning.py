"""A column or a value that would change the meaning is read for what it is, or stops the run with a way on."""

import json
import re
import shlex
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from recsys_spark import config
from recsys_spark.core.errors import InputError
from recsys_spark.dataset import describe, prepare
from recsys_spark.dataset.rule_tables import RuleTables
from recsys_spark.ingest.inputs import find_inputs
from recsys_spark.storage.output import Output

DAY, START = 86_400, 1_700_006_400  # 2023-11-15
BASE = pd.DataFrame(
    {"user": np.arange(300) // 10, "item": np.arange(300) * 7 % 31, "time": START + np.arange(300) * DAY}
)


def csv(frame):
    return frame.to_csv(index=False)


def cycled(*values, blank=0):
    return [None] * blank + [values[at % len(values)] for at in range(300 - blank)]


def dates(pattern):
    return pd.to_datetime(BASE["time"], unit="s").dt.strftime(pattern)


def advised(error):
    """The first settings that a message advises."""
    words = shlex.split(re.split(r" ; | or --set |\. If ", "--set " + str(error.value).split("--set ", 1)[1])[0])
    return dict(word.removeprefix("data.").split("=", 1) for word in words if word.startswith("data."))


@pytest.fixture
def prepared(spark, tmp_path):
    def dataset(events, items=None, **values):
        for name, content in (("events.csv", events), ("items.json", items)):
            if content is not None:
                (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        paths = {"ratings": str(tmp_path / "events.csv"), "items": items and str(tmp_path / "items.json")}
        settings = config.build(paths | values)
        return prepare.prepare(spark, settings, Output(str(tmp_path / "out")), find_inputs(settings), split_it=False)

    return dataset


@pytest.mark.parametrize(
    ("values", "holds", "scale"),
    [
        (cycled(True, False), "yes or no", ("ratings", 0, 1)),
        (cycled("4/5", "2/10"), "numbers", ("ratings", 1, 4)),
        (cycled(4, 2, blank=250), "numbers", ("ratings", 2, 4)),
        (cycled("like", "dislike"), "kinds of event", ("clicks", 1, 1)),
    ],
)
def test_feedback_under_any_name_stops_with_advice_that_works(read, values, holds, scale):
    content = csv(BASE.assign(verdict=values))
    with pytest.raises(InputError, match=f'"verdict" holds {holds}') as error:
        read("r.csv", content)
    found = read("r.csv", **advised(error))
    assert (found.scale.feedback, found.scale.low, found.scale.high) == scale and found.rows == 300
    assert ("verdict", "ignored") in read("r.csv", columns="_:verdict").columns


def test_kinds_that_begin_after_the_first_rows_are_noticed(read):
    with pytest.raises(InputError, match='"what" holds kinds of event'):
        read("r.csv", csv(BASE.assign(what=["view"] * 299 + ["purchase"])))


def test_times_under_any_name_stop_with_advice_that_works(read):
    with pytest.raises(InputError, match='"t_dat" holds times') as error:
        read("r.csv", csv(BASE.drop(columns="time").assign(t_dat=dates("%Y-%m-%d"), channel_id=cycled(1, 2))))
    assert read("r.csv", **advised(error)).first_time == START


@pytest.mark.parametrize("pattern", ["%d/%m/%Y", "%-m/%-d/%Y %H:%M", "%d.%m.%Y", "%d %b %Y", "%B %d, %Y %I:%M %p"])
def test_dates_that_have_one_reading_are_read(read, pattern):
    early_days = BASE.assign(time=dates(pattern), day=dates("%d"))
    early_days = pd.concat([early_days[early_days["day"] <= "12"]] * 3 + [early_days]).drop(columns="day")
    found = read("r.csv", csv(early_days))
    assert (found.first_time, found.last_time) == (START, START + 299 * DAY)


def test_dates_that_have_two_readings_stop_with_advice_that_works(read):
    with pytest.raises(InputError, match="the day or the month first") as error:
        read("r.csv", "user,item,date\n1,1,02/01/1970\n")
    assert read("r.csv", **advised(error)).first_time == DAY


def test_several_items_in_a_field_stop_with_advice_that_works(read):
    with pytest.raises(InputError, match="several items") as error:
        read("r.csv", 'user,item\n1,"4,17,9"\n2,"[4, 5]"\n')
    assert sorted(row["item_id"] for row in read("r.csv", **advised(error)).items.collect()) == ["17", "4", "5", "9"]


def test_a_query_reaches_nested_fields_and_its_mistakes_are_input_errors(read):
    rows = [{"who": {"id": "a"}, "items": [{"sku": "x"}, {"sku": "y"}]}]
    with pytest.raises(InputError, match=r"no user_id column.*data\.query"):
        read("r.json", "\n".join(map(json.dumps, rows)))
    assert read("r.json", query="SELECT who.id AS user_id, explode(items.sku) AS item_id FROM raw").rows == 2
    for query in ("SELEKT", "SELECT nobody FROM raw", "SELECT cast(who.id AS int) user_id, 1 item_id FROM raw"):
        with pytest.raises(InputError, match=r"data\.query"):
            read("r.json", query=query)


def test_an_unknown_kind_stops_with_a_table_to_paste(prepared, tmp_path):
    content = csv(BASE.assign(event=cycled("View", "Add To Cart", "zapped it")))
    with pytest.raises(InputError, match="no weight") as error:
        prepared(content)
    (tmp_path / "pasted.toml").write_text(str(error.value).split("\n\n")[1].replace("= 1", "= 20"))
    kinds = prepared(None, **config.read_toml(str(tmp_path / "pasted.toml"))).manifest["kinds"]
    found = {kind["name"]: (kind["events"], kind["weight"], kind["code"] == 0) for kind in kinds}
    assert found == {"View": (100, 1, False), "Add To Cart": (100, 3, False), "zapped it": (100, 20, True)}


@pytest.mark.parametrize(("mark", "times"), [(0, 15), (-999, 1), (99, 4)])
def test_a_mark_for_not_rated_stops_and_then_counts_as_seen(prepared, mark, times):
    ratings = cycled(1, 2, 3, 4, 5, *[mark] * times)
    with pytest.raises(InputError, match="stands apart") as error:
        prepared(csv(BASE.assign(rating=ratings)))
    dataset = prepared(None, data=advised(error))
    assert (dataset.scale.low, dataset.scale.high, dataset.counts["unrated_rows"]) == (1, 5, ratings.count(mark))
    assert (
        dataset.items().mean == pytest.approx(3, abs=0.05)
        and len(dataset.users(range(dataset.counts["users"])).items) == 300
    )


def test_a_stray_rating_does_not_set_the_scale(prepared):
    with pytest.raises(InputError, match="1 of the ratings are 7"):
        prepared(csv(BASE.assign(rating=[7, *cycled(1, 2, 3, 4, 5)[1:]])))


def test_guests_returns_and_bots_are_counted_and_are_not_bad_rows(prepared):
    rows = [(user, item, f"o{user}", 2, 1) for user in range(30) for item in "ab"]
    rows += [(guest, "c", order, 1, 1) for guest, order in (("", "g1"), ("", "g1"), ("\\N", "g2"), ("NULL", "g3"))]
    rows += [(0, "a", "r", -2, 2), (1, "a", "r", -1, 2), (2, "c", "r", -1, 2), ("", "b", "r", -1, 2)]
    rows += [("crawler", "b", at, 1, at) for at in range(200)]
    dataset = prepared(csv(pd.DataFrame(rows, columns=["user", "item", "order_id", "quantity", "time"])))
    assert dataset.items().count.tolist() == [29, 31, 3] and dataset.counts["users"] == 31
    shown = describe.as_understood(dataset)
    assert shown["Guests"].startswith("5 ") and shown["Returns"].startswith("4 ") and "Bad rows" not in shown
    assert '"crawler" (200)' in shown["Bots or very heavy accounts"] and "customers" in shown["Read"]


def test_an_id_with_and_without_a_decimal_is_one_id_and_otherwise_keeps_its_spelling(prepared):
    dataset = prepared("user,item\n7,1.0\n7.0,2.0\n8,2.0\n", '{"id": 2, "title": "Two"}\n')
    assert dataset.user_ids(np.arange(9))["user_id"].to_pylist() == ["7", "8"]
    assert dataset.catalogue.select(["item_id", "title"]).to_pydict() == {
        "item_id": ["1.0", "2.0"],
        "title": [None, "Two"],
    }


@pytest.mark.parametrize("genres", [[["A", "B"], ["A", "C"]], "A, B,C", "A > B > C", "A|B|C"])
def test_each_input_has_its_encoding_and_genres_are_separate(prepared, genres):
    item = json.dumps({"sku": "é", "name": "日本", "categories": genres}, ensure_ascii=False).encode("cp932", "replace")
    events = "user,item\n1,é\n".encode("mac_roman")
    dataset = prepared(
        events, item.replace(b"?", b"\\u00e9"), data={"encoding": "x-MacRoman", "item_encoding": "cp932"}
    )
    assert dataset.catalogue.select(["item_id", "title", "genres"]).to_pylist() == [
        {"item_id": "é", "title": "日本", "genres": "A|B|C"}
    ]


def test_an_export_brings_its_own_titles_the_most_usual_first(prepared):
    titles = prepared("user,item,title\n1,a,Mug\n2,a,damaged\n3,a,Mug\n4,a,\n4,b,\n").catalogue["title"]
    assert titles.to_pylist() == ["Mug", None]


def test_a_second_file_of_ratings_beside_a_catalogue_stops_the_run(tmp_path):
    for name, header in (("ratings.csv", "user,item"), ("movies.csv", "id,title"), ("february.csv", "user,item")):
        (tmp_path / name).write_text(f"{header}\n1,1\n")
    with pytest.raises(InputError, match=r"february\.csv beside ratings\.csv"):
        find_inputs(config.build({"ratings": str(tmp_path)}))


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("data.columns=user_id:usr", 'did you mean "user"'),
        ("data.time_format=dd/mm/yyyy", "MM the month"),
        ("data.encoding=klingon", "must be an encoding"),
        ("events.goal=purchase", "no event column"),
    ],
)
def test_a_mistake_is_told_before_spark_starts(tmp_path, setting, message):
    (tmp_path / "r.csv").write_text(csv(BASE))
    command = [sys.executable, "-m", "recsys_spark", "run", "--ratings", "r.csv", "--set", setting]
    done = subprocess.run(command, cwd=tmp_path, env={"PATH": ""}, capture_output=True, text=True)  # no Java to start
    assert done.returncode == 2 and message in done.stderr


@pytest.mark.parametrize(
    "column", [{"status": cycled(*["delivered"] * 20, "Cancelled")}, {"is_returned": cycled(0, 0, 1)}]
)
def test_a_column_that_marks_some_orders_as_undone_stops(read, column):
    with pytest.raises(InputError, match="marks returns, cancellations or dislikes"):
        read("r.csv", csv(BASE.assign(quantity=1, **column)))


def test_a_click_log_needs_no_quantity_for_views_and_no_item_for_kinds_that_are_left_out(prepared):
    rows = "1,,session_start,\n1,a,view,\n1,b,view,0\n1,c,buy,2\n1,d,purchase,1\n1,e,-1,\n1,f,1,\n"
    weights = {"session_start": 0, "-1": -4, "1": 2}
    events = prepared("user,item,event,quantity\n" + rows, **{"events.weights": weights}).users(range(100))
    assert events.values.tolist() == [1, 1, 20, 10, -4, 2] and (events.kinds == 0).tolist() == [0, 0, 1, 1, 0, 0]


def test_a_named_count_wins_over_a_guessed_rating_and_clicks_keep_their_returns(read):
    content = "user,item,units,rate\n1,a,2,9.5\n1,a,-2,9.5\n"
    for feedback in (None, "clicks"):
        found = read("r.csv", content, columns="count:units", feedback=feedback)
        assert (found.scale.rated, found.counts["returns"]) == (False, 1)


def test_a_condition_sees_the_catalogues_own_names_and_blames_the_value_that_is_no_number(prepared, spark):
    items = '{"sku": "a", "name": "Mug", "price": "9.99"}\n{"sku": "b", "name": "Tea", "price": "n/a"}\n'
    tables = RuleTables(spark, prepared("user,item\n1,a\n1,b\n", items), None, None)
    assert tables.meeting("sku = 'b' AND name = title", "rules.where").tolist() == [1]
    with pytest.raises(InputError, match='price holds "n/a"'):
        tables.meeting("price < 20", "rules.where")
    assert tables.meeting("try_cast(price AS double) < 20", "rules.where").tolist() == [0]
