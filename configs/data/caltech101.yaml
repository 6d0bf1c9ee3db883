defaults:
  - /defaults/caltech101@_here_
  - _self_

kind: caltech101
