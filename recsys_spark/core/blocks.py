"""Users in blocks. A fit is a sum over them, so it is written once: for one block in memory, or for many in Spark."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial, reduce
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np
from scipy import sparse

from recsys_spark.core.threads import one_thread

if TYPE_CHECKING:
    from pyspark import RDD
    from pyspark.sql import SparkSession

B = TypeVar("B")
T = TypeVar("T")
Sums = tuple[Any, ...]  # of arrays, dense or sparse
Prune = Callable[[sparse.csr_matrix], sparse.csr_matrix]
DIRECT_FLOATS = 60_000_000  # if the blocks' results hold more in all, executors add them up


class Blocks(Generic[B]):
    """One block, on the driver. The functions given to these methods must be small enough to send to executors."""

    def __init__(self, block: B) -> None:
        self.only: B | None = block

    def each(self, work: Callable[[B], T]) -> list[T]:
        """One small result for each block."""
        return [work(self.only)]  # type: ignore[arg-type]

    def total(self, work: Callable[[B], Sums], floats: int = 0, prune: Prune | None = None) -> Sums:
        """The sums of the blocks' results, which hold about so many `floats` each.

        Sparse results come pruned row by row, and `prune` does the same to some rows of their sum.
        """
        return self.each(work)[0]

    def mapped(self, work: Callable[[B], T]) -> "Blocks[T]":
        """A block built from each of these. In Spark, it is built again at each use."""
        return Blocks(self.each(work)[0])

    @contextmanager
    def derived(self, build: Callable[[B], T]) -> Iterator["Blocks[T]"]:
        """A block built from each of these, kept until the end of the `with`."""
        yield self.mapped(build)

    def update(self, change: Callable[[B], object], cheap: bool = False) -> None:
        """Change each derived block in place. A `cheap` change may be made again for each use, and not be kept."""
        self.each(change)


class SparkBlocks(Blocks[B]):
    """A block in each partition. One that is lost with its executor is computed again, to the same bits."""

    def __init__(self, spark: "SparkSession", rdd: "RDD", scope: ExitStack) -> None:
        self.only, self.spark, self.rdd, self.scope = None, spark, rdd, scope
        self._kept: list[RDD] = []

    def _mapped(self, work: Callable, scope: ExitStack) -> "RDD":
        from recsys_spark.core import tasks

        shared = tasks.broadcast(self.spark, work, scope)

        def task(block: Any) -> Any:
            with one_thread():
                found = shared.value(block)
            tasks.forget_zip_importers()
            return found

        return self.rdd.map(task)

    def kept(self) -> "SparkBlocks[B]":
        from pyspark import StorageLevel

        from recsys_spark.core.tasks import released

        # A block passes through the JVM as one large array, and needs the heap free. The system caches the files.
        self._kept.append(self.rdd.persist(StorageLevel.DISK_ONLY))
        self.scope.callback(released, self.rdd.unpersist)
        return self

    def _used(self) -> None:
        while len(self._kept) > 1:
            self._kept.pop(0).unpersist()

    def mapped(self, work: Callable[[B], T]) -> "SparkBlocks[T]":
        return SparkBlocks(self.spark, self._mapped(work, self.scope), self.scope)

    def each(self, work: Callable[[B], T]) -> list[T]:
        with ExitStack() as scope:
            found = self._mapped(work, scope).collect()
        self._used()
        return found

    def total(self, work: Callable[[B], Sums], floats: int = 0, prune: Prune | None = None) -> Sums:
        count = self.rdd.getNumPartitions()
        if floats * count <= DIRECT_FLOATS:
            return _added(self.each(work), prune)
        with ExitStack() as scope:  # task k adds up the kth range of rows of every block's results
            pieces = self._mapped(work, scope).mapPartitionsWithIndex(partial(_cut, count)).partitionBy(count, int)
            ranges = list(one_by_one(pieces.values().mapPartitions(partial(_added_in_order, prune))))
        self._used()
        return tuple(
            sparse.vstack(parts, "csr") if sparse.issparse(parts[0]) else np.concatenate(parts)
            for parts in zip(*ranges, strict=True)
        )

    @contextmanager
    def derived(self, build: Callable[[B], T]) -> Iterator["Blocks[T]"]:
        with ExitStack() as scope:
            yield SparkBlocks[T](self.spark, self._mapped(build, scope), scope).kept()

    def update(self, change: Callable[[B], object], cheap: bool = False) -> None:
        self.rdd = self._mapped(partial(_changed, change), self.scope)
        if not cheap:
            self.kept()


def one_by_one(rdd: "RDD") -> Iterator[Any]:
    """An RDD's elements, computed in parallel and fetched a partition at a time, past Spark's limit on results."""
    from pyspark import StorageLevel

    try:
        rdd.persist(StorageLevel.DISK_ONLY).count()
        yield from rdd.toLocalIterator()
    finally:
        rdd.unpersist()


def _changed(change: Callable[[B], object], block: B) -> B:
    change(block)
    return block


def _added(results: Iterable[Sums], prune: Prune | None) -> Sums:
    sums = (reduce(lambda total, part: total + part, parts) for parts in zip(*results, strict=True))
    return tuple(prune(each) if prune and sparse.issparse(each) else each for each in sums)


def _cut(count: int, block: int, results: Iterable[Sums]) -> Iterator[tuple[int, tuple[int, Sums]]]:
    for sums in results:
        for at in range(count):
            rows = (each[each.shape[0] * at // count : each.shape[0] * (at + 1) // count] for each in sums)
            yield at, (block, tuple(rows))


def _added_in_order(prune: Prune | None, pieces: Iterable[tuple[int, Sums]]) -> Iterator[Sums]:
    """Floats added in another order would round differently."""
    yield _added([sums for _, sums in sorted(pieces, key=lambda piece: piece[0])], prune)
