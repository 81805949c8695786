"""The transformer."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from .._devices.settings import settings
from .._index import Index
from .._inputs.checks import check_count
from .._inputs.protocols import Metric

_METRICS: dict[str, Metric] = {"euclidean": "l2", "l2": "l2", "minkowski": "l2", "cosine": "cosine"}
_MODES = ("distance", "connectivity")


def _check_choice(value: Any, name: str, choices: Any) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, but got {value!r}")


class KNeighborsTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Turns samples into a sparse graph of their nearest training samples, as scikit-learn's own class does.

    n_neighbors: for each sample. As there, `transform` gives one more in "distance" mode, since each training sample
        is its own nearest.
    mode: "distance", or "connectivity" for ones.
    metric: "euclidean" (or "l2", or "minkowski" with p=2), or "cosine" for 1 minus the cosine.
    device: as for Index.
    n_jobs: threads. None and -1 mean every core, -2 all but one, and so on.

    Samples are rounded to float32. Among equally near samples the first comes first.
    """

    __module__ = "simsearch.sklearn"
    p: float = 2  # for pickles that lack it

    def __init__(
        self,
        *,
        n_neighbors: int = 5,
        mode: str = "distance",
        metric: str = "euclidean",
        p: float = 2,
        device: str = "auto",
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.mode = mode
        self.metric = metric
        self.p = p
        self.device = device
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None) -> "KNeighborsTransformer":
        check_count(self.n_neighbors, "n_neighbors")
        _check_choice(self.mode, "mode", _MODES)
        _check_choice(self.metric, "metric", _METRICS)
        if self.metric == "minkowski" and self.p != 2:
            raise ValueError(f"metric 'minkowski' needs p=2, which is the Euclidean distance, but got p={self.p!r}")
        self.index_ = Index(validate_data(self, X), metric=_METRICS[self.metric], device=self.device)
        self.n_samples_fit_ = self._n_features_out = len(self.index_)
        return self

    @property
    def effective_metric_(self) -> str:
        return "cosine" if self.index_.metric == "cosine" else "euclidean"

    def _threads(self) -> int | None:
        if self.n_jobs is None or self.n_jobs >= 0:
            return None if self.n_jobs is None else check_count(self.n_jobs, "n_jobs")
        return max(1, settings.threads_for() + 1 + self.n_jobs)

    def kneighbors(self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True) -> Any:
        """(distances, indices), nearest first. With no X, of each training sample, itself left out."""
        check_is_fitted(self)
        k = check_count(self.n_neighbors if n_neighbors is None else n_neighbors, "n_neighbors")
        if X is not None:
            X = validate_data(self, X, reset=False)
        if k > (most := self.n_samples_fit_ - (X is None)):
            raise ValueError(f"{k} neighbors were asked for, but n_samples={self.n_samples_fit_} allows {most} at most")
        threads = self._threads()
        scores, ids = (
            self.index_.neighbors(k, threads=threads) if X is None else self.index_.search(X, k, threads=threads)
        )
        distances = scores if X is not None and X.dtype == np.float32 else scores.astype(np.float64)
        if not return_distance:
            return ids
        return (1 - distances if self.index_.metric == "cosine" else distances), ids

    def kneighbors_graph(self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity") -> Any:
        """A CSR matrix with a row for each sample of X, and a column for each training sample."""
        _check_choice(mode, "mode", _MODES)
        distances, ids = self.kneighbors(X, n_neighbors)
        weights = distances if mode == "distance" else np.ones_like(distances)
        starts = np.arange(0, ids.size + 1, ids.shape[1])
        graph = sparse.csr_matrix((weights.ravel(), ids.ravel(), starts), shape=(len(ids), self.n_samples_fit_))
        return sparse.csr_array(graph) if get_config().get("sparse_interface") == "sparray" else graph

    def transform(self, X: Any) -> Any:
        if X is None:
            raise ValueError("X must be a matrix of samples, but got None")
        return self.kneighbors_graph(X, self.n_neighbors + (self.mode == "distance"), self.mode)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
