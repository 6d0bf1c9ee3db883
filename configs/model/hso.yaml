defaults:
  - /defaults/hso@_here_
  - _self_

kind: hso
