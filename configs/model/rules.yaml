defaults:
  - /defaults/rules@_here_
  - _self_

kind: rules
