"""Gradient-boosted trees as arrays, so that executors need no LightGBM."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from recsys_spark.core.stored import Stored
from recsys_spark.kernels.trees import predict_trees


@dataclass(frozen=True)
class Trees(Stored, kind="trees"):
    """Trees of at most 32 leaves, scored as in QuickScorer (Lucchese et al., 2015).

    Leaves are numbered from the left. A test that sends a row to the right rules out the leaves on its left, and the
    row ends in the lowest leaf that no test rules out. That takes no branch, so rows are tested many at a time.
    """

    starts: np.ndarray  # [trees + 1]: each tree's tests
    features: np.ndarray
    thresholds: np.ndarray  # float32: a row goes right when its value is greater
    survivors: np.ndarray  # uint32: a bit for each leaf still possible after going right
    leaves: np.ndarray  # float32 [trees, 32]

    @classmethod
    def from_lightgbm(cls, dump: dict[str, Any]) -> "Trees":
        """From `Booster.dump_model`, trained with no missing values."""
        tests: list[tuple[int, float, int]] = []
        starts, leaves = [0], np.zeros((len(dump["tree_info"]), 32), np.float32)

        def walk(node: dict[str, Any], tree: int, first: int) -> int:
            if "leaf_value" in node:
                leaves[tree, first] = node["leaf_value"]
                return first + 1
            middle = walk(node["left_child"], tree, first)
            tests.append((node["split_feature"], node["threshold"], 0xFFFFFFFF ^ ((1 << middle) - (1 << first))))
            return walk(node["right_child"], tree, middle)

        for tree, info in enumerate(dump["tree_info"]):
            walk(info["tree_structure"], tree, 0)
            starts.append(len(tests))
        features, exact, survivors = np.array(tests, np.float64).reshape(-1, 3).T
        rounded = exact.astype(np.float32)
        thresholds = np.where(rounded > exact, np.nextafter(rounded, np.float32(-np.inf)), rounded)
        return cls(np.array(starts), features.astype(np.int32), thresholds, survivors.astype(np.uint32), leaves)

    def predict(self, columns: np.ndarray) -> np.ndarray:
        """From float32 [features, rows]."""
        return predict_trees(columns, self.starts, self.features, self.thresholds, self.survivors, self.leaves)
