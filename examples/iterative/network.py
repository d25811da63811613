r"""A neural network with one hidden layer, for labels of 0 or 1, trained by full-batch descent with momentum.

A row is numbers separated by commas or by |. `-D label=2` is the label's column and `-D features=0:2` the features',
counted from 0 as in a slice. Other properties: `hidden=8`, `rate=0.5`, `momentum=0.9` and `seed=0`.

clew iterate --worker examples/iterative/network.py:Worker --master examples/iterative/network.py:Master \
    --input examples/iterative/data/labelled -c 500
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from clew.iterative import Combinable, Context, LoadingWorker, MasterComputable, MasterContext, WorkerContext

Array = NDArray[np.float64]


@dataclass
class Network:
    """The velocity is in the result too, so a master that resumes from a checkpoint takes the very same steps."""

    weights: Array
    velocity: Array
    loss: float = 0.0
    """The mean log loss before the last update, when `correct` of the `rows` were classified correctly."""
    correct: int = 0
    rows: int = 0


@dataclass
class Gradient(Combinable):
    total: Array
    loss: float
    correct: int
    rows: int

    def combine(self, other: Self) -> None:
        self.total += other.total
        self.loss += other.loss
        self.correct += other.correct
        self.rows += other.rows


def feature_columns(context: Context[Network]) -> range:
    return range(*map(int, context.props.get("features", "0:2").split(":")))


def network(context: Context[Network]) -> Network:
    """The first one follows from the seed, so every process makes the same."""
    if context.last_master_result:
        return context.last_master_result
    inputs, hidden = len(feature_columns(context)) + 1, int(context.props.get("hidden", "8"))
    random = np.random.default_rng(int(context.props.get("seed", "0")))
    weights = random.normal(scale=inputs**-0.5, size=inputs * hidden + hidden + 1)
    return Network(weights, np.zeros_like(weights))


class Worker(LoadingWorker[Network, Gradient]):
    def load(self, context: WorkerContext[Network]) -> None:
        columns = [int(context.props.get("label", "2")), *feature_columns(context)]
        lines = (line.replace("|", ",") for line in context.lines())
        rows = np.asarray_chkfinite(
            np.loadtxt(lines, delimiter=",", quotechar='"', comments=None, usecols=columns, ndmin=2)
        )
        self.labels, self.inputs = rows[:, 0], np.insert(rows[:, 1:], 0, 1, axis=1)

    def compute(self, context: WorkerContext[Network]) -> Gradient:
        weights, width = network(context).weights, self.inputs.shape[1]
        first, second = np.split(weights, [(len(weights) - 1) // (width + 1) * width])
        hidden = np.tanh(self.inputs @ first.reshape(width, -1))
        scores = second[0] + hidden @ second[1:]
        errors = (1 + np.tanh(scores / 2)) / 2 - self.labels
        hidden_errors = np.outer(errors, second[1:]) * (1 - hidden**2)
        total = np.concatenate([(self.inputs.T @ hidden_errors).ravel(), [errors.sum()], errors @ hidden])
        loss = (np.logaddexp(0, scores) - self.labels * scores).sum()
        return Gradient(total, float(loss), int(((scores > 0) == self.labels).sum()), len(scores))


class Master(MasterComputable[Network, Gradient]):
    def compute(self, context: MasterContext[Network, Gradient]) -> Network:
        (gradient,), old = context.worker_results, network(context)
        rate, momentum = float(context.props.get("rate", "0.5")), float(context.props.get("momentum", "0.9"))
        velocity = momentum * old.velocity - rate * gradient.total / gradient.rows
        return Network(old.weights + velocity, velocity, gradient.loss / gradient.rows, gradient.correct, gradient.rows)
