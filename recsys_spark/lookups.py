"""Look-ups for one user or item, from the published run's models and data.

Spark is started only for a rule that both needs it (a file or SQL) and differs from the published run's.
"""

from collections.abc import Container
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from recsys_spark.batch.standalone_rules import resolved_rules
from recsys_spark.core import schema
from recsys_spark.core.errors import InputError
from recsys_spark.core.events import RETURN, UNRATED, kinds_of
from recsys_spark.core.ids import as_text, is_in, positions
from recsys_spark.core.interactions import Interactions
from recsys_spark.core.schema import EXCLUDED, ITEM_ID, USER_ID
from recsys_spark.core.settings import LIST_FILE, Experiment, Rules, Score, Settings
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.ingest.files import find
from recsys_spark.kernels.sparse_products import csr
from recsys_spark.publishing import stored_rules
from recsys_spark.scoring import rules, serialization
from recsys_spark.scoring.engine import ScoringEngine, learned_column
from recsys_spark.scoring.given_lists import GivenLists
from recsys_spark.scoring.lists import GROUP_TRENDING, NON_PERSONAL, Lists
from recsys_spark.scoring.scorer import Batch, Scorer
from recsys_spark.scoring.similar import Neighbours
from recsys_spark.scoring.sparse_weights import SparseWeights
from recsys_spark.scoring.towers import Towers
from recsys_spark.scoring.weighting import Weighting
from recsys_spark.storage import erased_users
from recsys_spark.storage.location import locate
from recsys_spark.storage.output import Output
from recsys_spark.training import saved
from recsys_spark.training.saved import SavedModels

FILE_RULES = "allow_file", "block_file", "exclude_file", "unavailable_file"
TOGETHER = "bought_together"


@dataclass(frozen=True)
class Answer:
    rows: list[dict[str, Any]]
    note: str | None = None


class Lookups:
    def __init__(self, output: Output, settings: Settings, model: str | None = None) -> None:
        """Use the published run's models or, if there is no run or it lacks `model`, the newest accepted models."""
        self.output, self.run, self.encoding = output, output.current(), settings.data.id_list_encoding
        published = SavedModels(output.open("models", self.run.manifest["models"])) if self.run else None
        self.models = published if published and (not model or published.has(model)) else saved.required(output)
        self.dataset = Dataset(output.open("datasets", (self.run or self.models).manifest["dataset"]))
        self.model = model and self.models.require(model)
        self.champion: str = settings.champion or (self.run or self.models).manifest["champion"]
        in_force = self.run.manifest["settings"] if self.run else {}
        self.published_rules = Rules(**in_force.get("rules", {}))
        given = {name: getattr(settings.rules, name) for name in sorted(settings.rules.model_fields_set)}
        self.changed_rules = {
            name: value
            for name, value in given.items()
            if value != getattr(self.published_rules, name) or (name in FILE_RULES and self._edited(value))
        }
        self.experiment = Experiment(**in_force.get("experiment", {}))
        score = in_force.get("score", {}) | settings.score.model_dump(exclude_unset=True)
        self.similar_candidates = Score(**score).similar_candidates

    def _edited(self, path: str | None) -> bool:
        """Whether a rule's file has changed since the published run read it."""
        if self.run and path and not path.startswith("table:"):
            with suppress(InputError):  # the file may be unreachable from here; the run stored what it read
                started = datetime.fromisoformat(self.run.manifest["started_at"]).timestamp()
                return any(file.modified() > started for file in find(locate(path)))
        return False

    @cached_property
    def _stored(self) -> rules.Resolved | None:
        return stored_rules.read(self.run, self.dataset.counts["items"]) if self.run else None

    @cached_property
    def items(self) -> Any:
        return self.dataset.items().with_old_stock(self._stored.old_stock) if self._stored else self.dataset.items()

    @cached_property
    def _resolved(self) -> rules.Resolved:
        """This look-up's rules, with exclusions in Arrow. Its item rules apply on top of the published run's."""
        given = Rules(catalogue_only=not self.run).model_copy(update=self.changed_rules)
        with resolved_rules(given, self.dataset, self.output, self.encoding) as found:
            found = replace(found, exclusions=found.exclusions and pa.Table.from_pandas(found.exclusions.toPandas()))
        return stored_rules.on_top_of(self._stored, found, self.changed_rules) if self._stored else found

    @cached_property
    def engine(self) -> ScoringEngine:
        scorers, others = (
            self.models.for_dataset(self.dataset, self.items),
            dict[str, Scorer]({LIST_FILE: GivenLists()}),
        )
        if self.run and (self.run.location / GROUP_TRENDING).exists():
            others |= serialization.load(self.run.location / GROUP_TRENDING)
        in_force = self.published_rules.model_copy(update=self.changed_rules)
        return ScoringEngine.of(
            scorers, self.dataset, self.items, in_force, self._resolved, self.models.fallback, others
        )

    def note_on_rules(self, obeyed: Container[str]) -> str | None:
        """A note on the rules that differ from the published run's: which are applied (`obeyed`), and which ignored."""
        unused = [f"rules.{name}" for name in self.changed_rules if name not in obeyed]
        added = [f"rules.{name}" for name in self.changed_rules if name in obeyed and name in rules.ITEM_RULES]
        notes = [f"{', '.join(unused)}: no effect on this look-up"] * bool(unused)
        notes += [f"{', '.join(added)}: applied on top of the published run's rules"] * bool(added and self.run)
        return "; ".join(notes) or None

    def _described(self, item: int) -> dict[str, Any]:
        return {
            name: self.dataset.catalogue[name][int(item)].as_py() for name in (ITEM_ID, schema.TITLE, schema.GENRES)
        }

    def _indices(self, ids: list[str]) -> np.ndarray:
        found = positions(ids, self.dataset.catalogue[ITEM_ID])
        if (found < 0).any():
            raise InputError(f'there is no item "{ids[found.argmin()]}"')
        return found

    def _user_row(self, user: str) -> pa.Table:
        table = (self.dataset.location / "users").rows_with(USER_ID, [user])
        if not len(table) and self.dataset.counts["newcomers"]:
            newcomer = (self.dataset.location / "newcomers").rows_with(USER_ID, [user])
            table = pa.Table.from_pylist(newcomer.to_pylist(), table.schema)
        erased = any(map(erased_users.erased(self.output).holds, as_text(table[USER_ID]).to_pylist()))
        return table.slice(0, 0) if erased else table

    def _answer(self, lists: Lists, note: str | None = None, sources: list[str] | None = None) -> Answer:
        rows = []
        for position in np.flatnonzero(lists.items[0] >= 0):
            reason = self._described(lists.because[0, position]) if lists.because[0, position] >= 0 else {}
            rows.append(
                {schema.RANK: int(position) + 1}
                | self._described(lists.items[0, position])
                | {
                    schema.SCORE: float(lists.scores[0, position]),
                    schema.SOURCE: (sources or self.engine.builder.sources)[lists.sources[0, position]],
                }
                | {schema.BECAUSE: reason.get(ITEM_ID), "because_title": reason.get(schema.TITLE)}
                | {schema.REBUY: bool(lists.rebuys[0, position] > 0)}
            )
        return Answer(rows, note)

    def _listed(self, batch: Batch, n: int, served_by: str | None = None) -> Answer:
        model = self.model or served_by or self.models.require(self.champion)
        answer = self._answer(self.engine.builder.lists(model, batch, n, explain=True))
        if self.model and model not in (row[schema.SOURCE] for row in answer.rows):
            return replace(answer, note=f"{model} has no list for this user, so this is from its fallback")
        return answer

    def _of_user(self, table: str, user: str, column: str) -> list:
        """The values of a column in one of the published run's tables, if it has that table."""
        if not self.run or not (self.run.location / table).exists():
            return []
        return (self.run.location / table).rows_with(USER_ID, [user])[column].to_pylist()

    def for_user(self, user: str, n: int) -> Answer:
        row = self._user_row(user)
        if not len(row):
            model = self.model if self.model in NON_PERSONAL else self.models.fallback
            note = f'user "{user}" is unknown, so this is the list for new users, by {model}'
            return self._answer(self.engine.for_cold_user(str(model), n), note)
        for key in self.engine.widths:
            found = (self.models.location / "users" / key).rows_with(USER_ID, [user])["vector"]
            row = row.append_column(learned_column(key), found if len(found) else pa.nulls(1, found.type))
        lists = {column: self._of_user(table, user, column) for table, column in stored_rules.OF_USERS.items()}
        if given := self._resolved.exclusions:
            lists[EXCLUDED] += given.filter(is_in(given.schema, USER_ID, [user]))[EXCLUDED].to_pylist()
        for column, parts in lists.items():
            row = row.append_column(column, pa.array([list(chain(*parts))], pa.list_(pa.int32())))
        arm = None if self.model else next(iter(self._of_user("arms", user, schema.ARM)), None)
        if arm is None:
            return self._listed(self.engine.batch(row), n)
        served_by, note = self.experiment.served_by(self.champion)[arm], f'user "{user}" is in the arm {arm}'
        if served_by is None:
            return Answer([], f"{note}, which gets no list; --model shows one")
        return replace(self._listed(self.engine.batch(row), n, served_by), note=note)

    def for_liked(self, ids: list[str], n: int) -> Answer:
        """Without ratings or a named model, the items are a basket, and what is bought with them comes first."""
        items, scale = np.unique(self._indices(ids)), self.dataset.scale
        user = Interactions.of(np.array([0, len(items)]), items, scale.high if scale.rated else 1.0, self.items.now)
        batch = self.engine.cold_users(user)
        if self.model or scale.rated or not self.run or not (self.run.location / TOGETHER).exists():
            return self._listed(batch, n)
        found = (self.run.location / TOGETHER).rows_with(ITEM_ID, ids)
        pairs = tuple(positions(found[name], self.dataset.catalogue[ITEM_ID]) for name in (ITEM_ID, schema.OTHER))
        weights = csr(sparse.csr_matrix((found[schema.SCORE].to_numpy(), pairs), (len(self.items),) * 2))
        builder, champion = self.engine.builder, self.models.require(self.champion)
        scorers = {champion: builder.scorers[champion]} | builder.scorers
        builder = replace(builder, scorers=scorers, others={TOGETHER: SparseWeights(weights, Weighting(scale))})
        batch = batch.barring((user.indptr, user.items))
        return self._answer(builder.lists(TOGETHER, batch, n, explain=True), sources=builder.sources)

    def for_profile(self, tastes: dict[str, float], n: int) -> Answer:
        content, scale = self.items.content, self.dataset.scale
        genres = {name.casefold(): name for name in content.genre_names}
        for name, rating in tastes.items():
            if name.casefold() not in genres:
                raise InputError(
                    f'there is no genre "{name}"; there are: {", ".join(content.genre_names[:40]) or "none"}'
                )
            if scale.rated and not scale.low <= rating <= scale.high:
                raise InputError(f"{name}={rating:g} is outside the ratings' scale of {scale.low:g} to {scale.high:g}")
        tastes = {genres[name.casefold()]: rating for name, rating in tastes.items()}
        batch, scorers = self.engine.cold_users(), self.engine.builder.scorers
        for name, scorer in scorers.items():
            if isinstance(scorer, Towers) and self.model in (None, name):
                return self._answer(self.engine.builder.lists(name, scorer.with_profile(batch, tastes), n))
        if self.model not in (None, *NON_PERSONAL):
            raise InputError(f"{self.model} cannot answer --profile; a content model and the non-personal lists can")
        liked = tuple(name for name, rating in tastes.items() if scale.liked(rating))
        flags = content.genre_flags(liked or tuple(tastes)).any(axis=1)
        batch = batch.only(flags if liked else ~flags)
        where = f"within {', '.join(liked)}" if liked else f"outside {', '.join(tastes)}"
        model, why = (self.model, "") if self.model else (self.models.fallback, "no content model was trained, so ")
        return self._answer(self.engine.builder.lists(model, batch, n), f"{why}this is {model} {where}")

    def similar(self, item: str, n: int) -> Answer:
        own, limit = self._indices([item]), self.similar_candidates
        near = Neighbours.among(
            self.engine.builder.scorers, self.items, self.dataset.scale, self.engine.allowed, limit, self.model
        )
        (items,), (cosines,), (space,) = near.of(own, n)
        rows = [
            {schema.RANK: rank}
            | self._described(other)
            | {"distance": float(2 - 2 * cosine), schema.SOURCE: near.names[space]}
            for rank, (other, cosine) in enumerate(zip(items, cosines, strict=True), 1)
            if other >= 0
        ]
        title = self._described(own[0])[schema.TITLE] or item
        return Answer(
            rows, f"similar to {title}" if rows else f"no model has a vector for {title}, and nothing describes it"
        )

    def history(self, user: str, n: int | None) -> Answer:
        events = Interactions.from_arrow(self._user_row(user))
        if not len(events):
            raise InputError(f'there is no user "{user}"')
        kinds = {kind["code"]: kind["name"] for kind in self.dataset.manifest["kinds"]}
        names = {RETURN: "return", UNRATED: "seen, not rated"} | kinds

        def row(at: int) -> dict[str, Any]:
            kind, time = kinds_of(events)[at], datetime.fromtimestamp(events.times[at], UTC).isoformat()
            value = None if kind == UNRATED else float(f"{events.values[at]:.7g}") * (-1 if kind == RETURN else 1)
            found = {schema.RATING: value, schema.TIMESTAMP: time if self.dataset.timed else None}
            return (
                self._described(events.items[at])
                | found
                | ({} if events.kinds is None else {schema.EVENT: names.get(kind)})
            )

        latest_first = np.lexsort((-events.values, -events.times))[:n]
        return Answer(list(map(row, latest_first)), f"{len(events.items):,} events, the latest first")
