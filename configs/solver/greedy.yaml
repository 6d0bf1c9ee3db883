defaults:
  - /defaults/solver@_here_
  - _self_

name: greedy
