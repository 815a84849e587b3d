# What do eight planes of two tiers save against one plane of three? Scaled down: nothing, since the
# hardware is only counted.
#
# Section 2 of arXiv:2605.04333, at the most GPUs that three tiers of these switches hold. Compare
# `twin check` with the same under --set fabric.kind=clos3 --set fabric.t1_per_plane=null.
format: 1
fabric:
  nic: connectx-8
  switch: tomahawk-5
  gpus: 65536
  t1_per_plane: 128     # so that they are full, as the T0s are
workload:
  step:
    - op: flows
      list:
        - {from: 0, to: 65535, size: 1MB}
