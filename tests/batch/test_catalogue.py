"""With a catalogue, only its items are listed."""

import pytest
from planted import current, lists, planted, table, write

RATINGS, MOVIES = planted()
LISTED = {"recommendations": ["item_id"], "model_recommendations": ["item_id"], "popular_items": ["item_id"]}
LISTED["similar_items"] = ["item_id", "similar_item_id"]


def test_withdrawn_items_are_in_no_table_or_look_up_and_still_teach(output, recsys, tmp_path):
    before, first = lists(table(output)), current(output)["run_id"]
    gone = {*before["0"][:5], *table(output, "popular_items")["item_id"][:5]}
    folder = write(tmp_path / "in", RATINGS, MOVIES[~MOVIES["movieId"].astype(str).isin(gone)])
    recsys("score", "--ratings", folder, "--output", output)
    for name, columns in LISTED.items():
        assert not gone & set(table(output, name)[columns].to_numpy().ravel()), name
    for user, items in lists(table(output)).items():  # the same scores, from the same histories
        kept = [item for item in before[user] if item not in gone]
        assert len(items) == 10 and items[: len(kept)] == kept
    asked = ["--user", 0], ["--user", "new"], ["--liked", min(gone)], ["--profile", "Action=5"]
    for command in [*(["recommend", *each] for each in asked), ["similar", "--item", 4]]:
        found = recsys(*command, "-n", 25, "--output", output, "--json").json()
        assert len(found) == 25 and not gone & {row["item_id"] for row in found}
    assert "withdrawn" in recsys("rollback", first, "--output", output, status=3).err

    without = recsys("score", "--ratings", folder / "ratings.csv", "--output", output, status=3)
    assert "catalogue items" in without.err
    recsys("score", "--ratings", folder, "--output", output, "--set", "rules.catalogue_only=false")
    assert lists(table(output)) == before


@pytest.mark.parametrize(
    ("cut", "message"),
    [
        (lambda text: "".join(text.splitlines(True)[:60]), "looks cut off"),
        (lambda text: "".join(text.splitlines(True)[::2]), "looks cut off"),
        (lambda text: text[: text.index("[red]125")], "ends inside line 127"),
        (lambda text: text[: text.index(",52.5") + 2], "has no line break"),
        (lambda text: text.splitlines(True)[0], "holds no items"),
    ],
)
def test_a_catalogue_that_is_cut_off_is_refused(recsys, tmp_path, cut, message):
    folder = write(tmp_path / "in", RATINGS, MOVIES)
    (folder / "movies.csv").write_text(cut((folder / "movies.csv").read_text()))
    job = "preprocess", "--ratings", folder, "--output", tmp_path / "out"
    assert message in recsys(*job, status=2).err
    if message == "looks cut off":
        recsys(*job, "--set", "rules.catalogue_only=false")
        recsys(*job, status=2)  # the dataset is there now, and is checked all the same
