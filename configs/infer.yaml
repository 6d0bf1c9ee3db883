# The checkpoint fixes the model and the features. Its solver is used unless the command names one.
defaults:
  - /defaults/infer@_global_
  - solver: greedy
  - data: folder
  - _self_
