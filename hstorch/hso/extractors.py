"""The extractor of a scene model."""

from torch import Tensor

from hstorch.features import extractors
from hstorch.features.custom import PointFinder
from hstorch.features.extractors import PREFIX, FeatureChoice
from hstorch.features.points import Extractor
from hstorch.hso.deep import SiftAndDinov2
from hstorch.settings.features import FeatureSettings


def choose_extractor(choice: FeatureChoice) -> Extractor:
    settings = FeatureSettings(name=choice) if isinstance(choice, str) else choice
    if isinstance(settings, FeatureSettings) and settings.name == "dinov2":
        return SiftAndDinov2(settings.suited_to("hso"), pretrained=True)
    return extractors.choose_extractor(choice, "hso")


def restore_extractor(
    settings: FeatureSettings, tensors: dict[str, Tensor], finder: PointFinder | None
) -> tuple[Extractor, dict[str, Tensor]]:
    """The extractor of a saved model, and the model's other tensors."""
    if settings.name != "dinov2" or finder is not None:
        return extractors.restore_extractor(settings, tensors, finder)
    extractor = SiftAndDinov2(settings, pretrained=False)
    extractor.load_state_dict({name.removeprefix(PREFIX): t for name, t in tensors.items() if name.startswith(PREFIX)})
    return extractor, {name: tensor for name, tensor in tensors.items() if not name.startswith(PREFIX)}
