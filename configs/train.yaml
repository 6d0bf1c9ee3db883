# Every key and its default comes from a dataclass, as /defaults/*: see hstorch/cli/options.py and hstorch/settings/.
defaults:
  - /defaults/train@_global_
  - model: rules
  - features: sift
  - solver: greedy
  - data: folder
  - _self_
  - experiment: null
