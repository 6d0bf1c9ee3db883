"""From a checkpoint to the rule model of its sort."""

from hstorch.features.custom import PointFinder
from hstorch.features.vocabulary import Vocabulary
from hstorch.ops.flat import rebuilt
from hstorch.rules.kinds import Kinds
from hstorch.rules.model import RuleModel
from hstorch.rules.point_model import PointModel
from hstorch.rules.regions.model import RegionModel
from hstorch.rules.regions.rules import RegionRules
from hstorch.settings.rules import RuleSettings, SolverSettings
from hstorch.storage.checkpoint import Checkpoint


def restore_rules(checkpoint: Checkpoint, features: PointFinder | None = None) -> RuleModel:
    facts, (extractor, tensors) = checkpoint.settings, RuleModel.unpack(checkpoint, features)
    model, solver = RuleSettings(**facts["model"]), SolverSettings(**facts["solver"])
    kinds = Kinds(tuple(facts["kinds"]["names"]), tuple(facts["kinds"]["dropped"])) if "kinds" in facts else None
    rebuilt(Vocabulary if "smallest" in facts else RegionRules, tensors)  # a missing key shows now, not at first use
    if "smallest" in facts:
        return PointModel(extractor, model, solver, facts["smallest"], tensors, checkpoint.training, kinds)
    return RegionModel(extractor, model, solver, tensors, checkpoint.training, kinds)
