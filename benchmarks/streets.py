"""The rule paper's section 6.4: rules learnt on streets are counted in unseen streets and in background images."""

import numpy as np
from measures import arguments, learnt, parsed, report
from sklearn.metrics import roc_auc_score


def run(options, seed):
    model = learnt(options, f"streets-{seed}", options.data / "streets", seed=seed)
    streets, others = (
        [len(parse.parts) for parse in parsed(options, model, options.data / name)]
        for name in ("streets-test", "background")
    )
    rules = model.summary()["rules"]
    return {
        "rules of level 1": rules.get("1", 0),
        "rules of level 2": rules.get("2", 0),
        "parts in an unseen street": np.mean(streets),
        "parts in a background image": np.mean(others),
        "AUROC by the count of parts": 100 * roc_auc_score([1] * len(streets) + [0] * len(others), streets + others),
    }


if __name__ == "__main__":
    options = arguments(__doc__).parse_args()
    report([run(options, seed) for seed in options.seeds])
