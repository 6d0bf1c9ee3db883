"""The one place where extractors are made."""

from torch import Tensor

from hstorch.errors import SettingError
from hstorch.features.base import Extractor
from hstorch.features.custom import Custom, PointFinder
from hstorch.settings.features import FeatureSettings

PREFIX = "extractor."  # of its weights among a model's tensors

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
    if choice.attention is not None or (choice.name, choice.tokens) == ("dinov2", 0):
        raise SettingError("no model is learnt with tokens=0 or attention; leave them out, or use features=sift")
    return _build(choice.suited_to(model), model, pretrained=True)


def _build(settings: FeatureSettings, model: str, pretrained: bool) -> Extractor:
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
            from hstorch.features.backbone import Backbone
            from hstorch.features.tokens import AttendedTokens, SiftAndTokens

            if model == "hso":
                return SiftAndTokens(settings, pretrained)
            return (Backbone if settings.tokens else AttendedTokens)(settings, pretrained)
    return Custom(settings, None)


def restore_extractor(
    settings: FeatureSettings, model: str, tensors: dict[str, Tensor], finder: PointFinder | None
) -> tuple[Extractor, dict[str, Tensor]]:
    """The extractor of a saved model, and the model's other tensors. A file holds no code, hence `finder`."""
    if finder is not None and (settings.name != "custom" or not callable(finder)):
        raise SettingError(
            f"features= takes the function of a model with custom features; this one has {settings.name}"
        )
    extractor = _build(settings, model, pretrained=False) if finder is None else Custom(settings, finder)
    extractor.load_state_dict({name.removeprefix(PREFIX): t for name, t in tensors.items() if name.startswith(PREFIX)})
    return extractor, {name: tensor for name, tensor in tensors.items() if not name.startswith(PREFIX)}
