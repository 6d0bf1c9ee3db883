defaults:
  - /defaults/features@_here_
  - _self_

name: segments
