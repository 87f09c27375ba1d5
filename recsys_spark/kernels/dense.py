"""Dense layers whose result for a row does not depend on the other rows of its batch."""

import numpy as np

from recsys_spark.core.jit import kernel


@kernel(fastmath={"contract"})
def matmul(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    """out = left @ right, with a row's result independent of its position. ReLU's many zeros are skipped."""
    used = np.zeros(len(right) + 4, np.uint32)
    values = np.zeros(len(right) + 4, np.float32)
    for row in range(len(left)):
        count = 0
        for k in range(len(right)):
            used[count], values[count] = k, left[row, k]
            count += left[row, k] != 0
        for m in range(4):
            used[count + m], values[count + m] = 0, 0
        for m in range(right.shape[1]):
            out[row, m] = 0
        for at in range(0, count, 4):
            a, b, c, d = values[at], values[at + 1], values[at + 2], values[at + 3]
            i, j, k, n = used[at], used[at + 1], used[at + 2], used[at + 3]
            for m in range(right.shape[1]):
                out[row, m] = out[row, m] + a * right[i, m] + b * right[j, m] + c * right[k, m] + d * right[n, m]


@kernel()
def first_layer(
    user_term: np.ndarray, rows: np.ndarray, item_term: np.ndarray, items: np.ndarray, add: bool, out: np.ndarray
) -> None:
    for at in range(len(rows)):
        user, item, target = user_term[rows[at]], item_term[items[at]], out[at]
        for k in range(len(target)):
            target[k] = max(user[k] + item[k] + (target[k] if add else np.float32(0)), np.float32(0))


@kernel()
def bias_relu(values: np.ndarray, bias: np.ndarray) -> None:
    for at in range(len(values)):
        for k in range(len(bias)):
            values[at, k] = max(values[at, k] + bias[k], np.float32(0))
