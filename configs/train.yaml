# Every key and its default comes from a dataclass, as /defaults/*: see hstorch/cli/options.py and hstorch/settings/.
defaults:
  - /defaults/train@_global_
  - model: rules
  - features: sift # for the demo images; with data.root, hstorch/cli/config.py chooses dinov2
  - solver: greedy
  - data: folder
  - _self_
  - experiment: null
