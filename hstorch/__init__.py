"""Hierarchies of parts and objects, learnt from unlabelled photos.

Each name is imported when it is first used, so that importing the package loads no torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.3.0.dev0"

_MODULES = {
    "api": ["load"],
    "errors": ["FormatError", "HstorchError", "ImageError", "LearningError", "SettingError"],
    "evaluation.measure": ["evaluate"],
    "hso.hierarchy.tree": ["learn_hierarchy"],
    "hso.model": ["SceneModel"],
    "hso.results": ["Finding"],
    "hso.training": ["learn_hso"],
    "hso.which": ["which_scene"],
    "images.collection": ["frames"],
    "images.points": ["Points"],
    "results": ["read_results"],
    "rules.index": ["load_index"],
    "rules.model": ["RuleModel"],
    "rules.results": ["Object", "Parse", "Part"],
    "rules.training": ["learn_rules"],
    "settings.features": ["FeatureSettings"],
    "settings.hso": ["HsoSettings"],
    "settings.rules": ["RuleSettings", "SolverSettings"],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}

__all__ = [
    "FeatureSettings", "Finding", "FormatError", "HsoSettings", "HstorchError", "ImageError", "LearningError", "Object",
    "Parse", "Part", "Points", "RuleModel", "RuleSettings", "SceneModel", "SettingError", "SolverSettings",
    "evaluate", "frames", "learn_hierarchy", "learn_hso", "learn_rules", "load", "load_index", "read_results",
    "which_scene",
]  # fmt: skip

if TYPE_CHECKING:
    from hstorch.api import load
    from hstorch.errors import FormatError, HstorchError, ImageError, LearningError, SettingError
    from hstorch.evaluation.measure import evaluate
    from hstorch.hso.hierarchy.tree import learn_hierarchy
    from hstorch.hso.model import SceneModel
    from hstorch.hso.results import Finding
    from hstorch.hso.training import learn_hso
    from hstorch.hso.which import which_scene
    from hstorch.images.collection import frames
    from hstorch.images.points import Points
    from hstorch.results import read_results
    from hstorch.rules.index import load_index
    from hstorch.rules.model import RuleModel
    from hstorch.rules.results import Object, Parse, Part
    from hstorch.rules.training import learn_rules
    from hstorch.settings.features import FeatureSettings
    from hstorch.settings.hso import HsoSettings
    from hstorch.settings.rules import RuleSettings, SolverSettings
else:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'hstorch' has no attribute {name!r}")
        return getattr(import_module(f"hstorch.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
