"""Picks the extractor."""

from hstorch.errors import SettingError
from hstorch.features.custom import Custom, PointFinder
from hstorch.features.points import Extractor
from hstorch.settings.features import FeatureSettings

# A name; settings; or the user's own function from an image to its Points.
FeatureChoice = str | FeatureSettings | PointFinder


def choose_extractor(choice: FeatureChoice, model: str) -> Extractor:
    """An extractor to train a model of kind "rules" or "hso" with."""
    if callable(choice):
        return Custom(FeatureSettings(name="custom").suited_to(model), choice)
    if isinstance(choice, str):
        choice = FeatureSettings(name=choice)
    if not isinstance(choice, FeatureSettings):
        raise SettingError(f"features must be a name, FeatureSettings or a function, not {choice!r}")
    return build_extractor(choice.suited_to(model), pretrained=True)


def build_extractor(settings: FeatureSettings, pretrained: bool) -> Extractor:
    """Without `pretrained`, any weights are left for `load_state_dict` to fill."""
    match settings.name:
        case "sift":
            from hstorch.features.sift import Sift

            return Sift(settings)
        case "edges":
            from hstorch.features.edges import Edges

            return Edges(settings)
        case "segments":
            from hstorch.features.segments import Segments

            return Segments(settings)
        case "dinov2":
            from hstorch.features.dinov2 import Dinov2

            return Dinov2(settings, pretrained)
    return Custom(settings, None)
