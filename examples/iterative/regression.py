r"""Linear and logistic regression by gradient descent from zero. Each iteration makes one update.

A row is the features and then the target, separated by commas. `-D rate=0.1` is the learning rate, and
`-D gradient=mean` or `sum` says whether the gradient is divided by the number of rows.

clew iterate --worker examples/iterative/regression.py:Logistic --master examples/iterative/regression.py:Master \
    --input examples/iterative/data/labelled -c 200
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from clew.iterative import Combinable, LoadingWorker, MasterComputable, MasterContext, WorkerContext

Array = NDArray[np.float64]


@dataclass
class Model:
    weights: Array
    """The bias comes first."""
    loss: float
    """The mean over the rows, before the last update."""


@dataclass
class Gradient(Combinable):
    total: Array
    loss: float
    rows: int

    def combine(self, other: Self) -> None:
        self.total += other.total
        self.loss += other.loss
        self.rows += other.rows


class Linear(LoadingWorker[Model, Gradient]):
    def load(self, context: WorkerContext[Model]) -> None:
        rows = np.asarray_chkfinite(np.loadtxt(context.lines(), delimiter=",", quotechar='"', comments=None, ndmin=2))
        self.features, self.targets = np.insert(rows[:, :-1], 0, 1, axis=1), rows[:, -1]

    def compute(self, context: WorkerContext[Model]) -> Gradient:
        model = context.last_master_result
        scores = self.features @ (model.weights if model else np.zeros(self.features.shape[1]))
        errors, losses = self.errors_and_losses(scores)
        return Gradient(errors @ self.features, float(losses.sum()), len(scores))

    def errors_and_losses(self, scores: Array) -> tuple[Array, Array]:
        """Each row's error, and its loss."""
        errors = scores - self.targets
        return errors, errors**2 / 2


class Logistic(Linear):
    def errors_and_losses(self, scores: Array) -> tuple[Array, Array]:
        # The sigmoid and the log loss, in forms that cannot overflow.
        return (1 + np.tanh(scores / 2)) / 2 - self.targets, np.logaddexp(0, scores) - self.targets * scores


class Master(MasterComputable[Model, Gradient]):
    def compute(self, context: MasterContext[Model, Gradient]) -> Model:
        (gradient,), model = context.worker_results, context.last_master_result
        divisor = {"mean": gradient.rows, "sum": 1}[context.props.get("gradient", "mean")]
        step = float(context.props.get("rate", "0.1")) * gradient.total / divisor
        return Model((model.weights if model else 0) - step, gradient.loss / gradient.rows)
