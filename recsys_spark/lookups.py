"""Look-ups for one user or item, from the published run's models and data.

Spark is started only for a rule that both needs it (a file or SQL) and differs from the published run's.
"""

from collections.abc import Container
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from recsys_spark.batch.standalone_rules import resolved_rules
from recsys_spark.core import schema
from recsys_spark.core.errors import InputError
from recsys_spark.core.events import RETURN, UNRATED, kinds_of
from recsys_spark.core.ids import as_text, is_in, positions
from recsys_spark.core.interactions import Interactions
from recsys_spark.core.schema import EXCLUDED, ITEM_ID, USER_ID
from recsys_spark.core.settings import Rules, Score, Settings
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.ingest.files import find
from recsys_spark.scoring import rules
from recsys_spark.scoring.engine import ScoringEngine, learned_column
from recsys_spark.scoring.lists import NON_PERSONAL, Lists
from recsys_spark.scoring.scorer import Batch
from recsys_spark.scoring.similar import Neighbours
from recsys_spark.scoring.towers import Towers
from recsys_spark.storage import erased_users
from recsys_spark.storage.location import locate
from recsys_spark.storage.output import Output
from recsys_spark.training import saved
from recsys_spark.training.saved import SavedModels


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
        self.changed_rules = {
            name: value
            for name, value in settings.rules.model_dump(exclude_unset=True).items()
            if value != getattr(self.published_rules, name) or (name.endswith("_file") and self._edited(value))
        }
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
    def items(self) -> Any:
        return self.dataset.items()

    @cached_property
    def _resolved(self) -> rules.Resolved:
        """This look-up's rules, with exclusions in Arrow. Its item rules apply on top of the published run's."""
        given = Rules(catalogue_only=not self.run).model_copy(update=self.changed_rules)
        with resolved_rules(given, self.dataset, self.output, self.encoding) as found:
            found = replace(found, exclusions=found.exclusions and pa.Table.from_pandas(found.exclusions.toPandas()))
        if self.run:
            found.allowed[(self.run.location / "barred_items").read_table()[schema.ITEM_IDX].to_numpy()] = False
            repeats = "repeats" not in self.changed_rules and self.published_rules.repeats
            if isinstance(repeats, str):
                found.repeatable[(self.run.location / "repeatable_items").read_table()[schema.ITEM_IDX].to_numpy()] = (
                    True
                )
            elif repeats:
                found.repeatable[:] = True
        return found

    @cached_property
    def engine(self) -> ScoringEngine:
        scorers, found = self.models.for_dataset(self.dataset, self.items), self._resolved
        in_force = self.published_rules.model_copy(update=self.changed_rules)
        return ScoringEngine.of(
            scorers, self.dataset, self.items, in_force, found.allowed, found.repeatable, self.models.fallback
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
        erased = any(map(erased_users.erased(self.output).holds, as_text(table[USER_ID]).to_pylist()))
        return table.slice(0, 0) if erased else table

    def _answer(self, lists: Lists, note: str | None = None) -> Answer:
        rows = []
        for position in np.flatnonzero(lists.items[0] >= 0):
            reason = self._described(lists.because[0, position]) if lists.because[0, position] >= 0 else {}
            rows.append(
                {schema.RANK: int(position) + 1}
                | self._described(lists.items[0, position])
                | {
                    schema.SCORE: float(lists.scores[0, position]),
                    schema.SOURCE: self.engine.builder.sources[lists.sources[0, position]],
                }
                | {schema.BECAUSE: reason.get(ITEM_ID), "because_title": reason.get(schema.TITLE)}
            )
        return Answer(rows, note)

    def _listed(self, batch: Batch, n: int) -> Answer:
        model = self.model or self.models.require(self.champion)
        answer = self._answer(self.engine.builder.lists(model, batch, n, explain=True))
        if self.model and model not in (row[schema.SOURCE] for row in answer.rows):
            return replace(answer, note=f"{model} has no list for this user, so this is from its fallback")
        return answer

    def for_user(self, user: str, n: int) -> Answer:
        row = self._user_row(user)
        if not len(row):
            model = self.model if self.model in NON_PERSONAL else self.models.fallback
            note = f'user "{user}" is unknown, so this is the list for new users, by {model}'
            return self._answer(self.engine.for_cold_user(str(model), n), note)
        for key in self.engine.widths:
            found = (self.models.location / "users" / key).rows_with(USER_ID, [user])["vector"]
            row = row.append_column(learned_column(key), found if len(found) else pa.nulls(1, found.type))
        tables = [given.filter(is_in(given.schema, USER_ID, [user]))] if (given := self._resolved.exclusions) else []
        if self.run and (self.run.location / "exclusions").exists():
            tables.append((self.run.location / "exclusions").rows_with(USER_ID, [user]))
        excluded = [item for table in tables for items in table[EXCLUDED].to_pylist() for item in items]
        row = row.append_column(EXCLUDED, pa.array([excluded], pa.list_(pa.int32())))
        return self._listed(self.engine.batch(row), n)

    def for_liked(self, ids: list[str], n: int) -> Answer:
        items, scale = np.unique(self._indices(ids)), self.dataset.scale
        user = Interactions.of(np.array([0, len(items)]), items, scale.high if scale.rated else 1.0, self.items.now)
        return self._listed(self.engine.cold_user(user), n)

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
        batch, scorers = self.engine.cold_user(), self.engine.builder.scorers
        for name, scorer in scorers.items():
            if isinstance(scorer, Towers) and self.model in (None, name):
                return self._answer(self.engine.builder.lists(name, scorer.with_profile(batch, tastes), n))
        if self.model not in (None, *NON_PERSONAL):
            raise InputError(f"{self.model} cannot answer --profile; a content model and the non-personal lists can")
        liked = tuple(name for name, rating in tastes.items() if scale.liked(rating))
        flags = content.genre_flags(liked or tuple(tastes)).any(axis=1)
        batch = replace(batch, allowed=batch.allowed & (flags if liked else ~flags))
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
            rows, f"similar to {title}" if rows else f"no model has a vector for {title}, and it has no genres"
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
