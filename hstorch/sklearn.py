"""The rule model as a scikit-learn transformer."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from hstorch.errors import SettingError
from hstorch.features.factory import FeatureChoice
from hstorch.images.collection import Images, as_batch, in_full_batches
from hstorch.rules.training import learn_rules
from hstorch.runtime.arrays import to_numpy
from hstorch.runtime.devices import Device
from hstorch.settings.rules import DESCRIPTORS


class RuleEmbedder(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Learns rules from images without using their labels, and turns images into descriptors.

    `settings` holds fields of RuleSettings. The other parameters are those of `learn_rules`. After `fit`, `model_` is
    the RuleModel.
    """

    def __init__(
        self,
        descriptor: str = "embedding",
        *,
        features: FeatureChoice = "dinov2",
        settings: dict[str, Any] | None = None,
        seed: int = 0,
        device: Device = "auto",
        batch_size: int | None = None,
        cache: str | None = None,
    ) -> None:
        self.descriptor = descriptor
        self.features = features
        self.settings = settings
        self.seed = seed
        self.device = device
        self.batch_size = batch_size
        self.cache = cache

    def fit(self, X: Images, y: Any = None) -> Self:
        if self.descriptor not in DESCRIPTORS:
            raise SettingError(f"descriptor must be one of {', '.join(DESCRIPTORS)}, not {self.descriptor!r}")
        self.model_ = learn_rules(
            X, seed=self.seed, features=self.features, device=self.device, **self._job(), **(self.settings or {})
        )
        return self

    def transform(self, X: Images) -> NDArray[np.float32]:
        check_is_fitted(self)
        if self.descriptor == "embedding":
            return to_numpy(self.model_(X, **self._job()))
        parses = self.model_.stream(in_full_batches(as_batch(X)), descriptors=[self.descriptor], **self._job())
        return np.array([parse.descriptors[self.descriptor] for parse in parses]).reshape(-1, self._n_features_out)

    def _job(self) -> dict[str, Any]:
        return {"batch_size": self.batch_size, "cache": self.cache}

    @property
    def _n_features_out(self) -> int:
        return self.model_.descriptor_dims[self.descriptor]
