defaults:
  - /defaults/folder@_here_
  - _self_

kind: folder
