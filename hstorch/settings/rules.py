"""Settings of the rule model and its solvers. docs/settings.md describes each."""

from dataclasses import dataclass

from hstorch.settings.base import Settings, setting

SOLVERS = ("greedy", "charikar", "exact")
DESCRIPTORS = ("words", "rules", "words_rules", "tree", "embedding")


@dataclass(frozen=True)
class SolverSettings(Settings):
    name: str = setting("greedy", choices=SOLVERS)
    rounds: int = setting(3, low=0)
    level: int = setting(2, low=1, high=4)
    time_limit: float = setting(10.0, above=0)


@dataclass(frozen=True)
class RuleSettings(Settings):
    """Lengths are shares of an image's longer side."""

    # Vocabulary
    words: int = setting(1000, low=2, high=16384)
    vocabulary_sample: int = setting(100_000, low=2)
    vocabulary_iterations: int = setting(15, low=1)

    # Objective
    background: str = setting("density", choices=("density", "share"))
    density_radius: float = setting(0.4, above=0)
    false_parts: float = setting(0.1, above=0)
    null_images: int = setting(64, low=1)

    # Candidates
    vote_cells: int = setting(30, low=4, high=128)
    peaks: int = setting(3, low=1, high=16)
    max_votes: int = setting(256, low=1)
    max_repeats: int = setting(12, low=1)

    # Schedule
    levels: int = setting(2, low=1)
    iterations: int = setting(9, low=1)
    birth_every: int = setting(3, low=1)
    held_out: float = setting(0.1, low=0, high=0.5)

    # Births and deaths
    min_births: int = setting(12, low=1)
    max_births: int = setting(48, low=1)
    images_per_birth: int = setting(15, low=1)
    birth_children: int = setting(100, low=2)
    birth_probability: float = setting(0.25, above=0, high=0.95)
    birth_sigma: float = setting(0.03, above=0)
    incubation: int = setting(3, low=0)
    incubation_images: int = setting(20, low=2)
    min_images: int = setting(10, low=2)
    min_share: float = setting(0.2, above=0, high=1)

    # Children
    radius: float = setting(0.25, above=0)
    growth: float = setting(2.5, low=1)
    max_children: int = setting(100, low=2)
    min_members: int = setting(4, low=2)
    significance: float = setting(5.0, low=0)
    bandwidth: float = setting(0.03, above=0)
    min_sigma: float = setting(0.015, above=0)
    max_sigma: float = setting(0.06, above=0)
    mixed_children: bool = False
    nearest: bool = True
