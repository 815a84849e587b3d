# How much throughput goes with a T0 switch? Scaled down: cluster B is cut to 32 NICs, and the test
# to 112 ms.
#
# Figure 10 of arXiv:2605.04333. Both NICs are on the T0 that fails, so their QP stalls for
# 100 ms while they remap it.
format: 1
fabric:
  nic: connectx-8       # 8 x 100Gb/s
  switch: spectrum-5
  gpus: 32
  gpus_per_t0: 16
  t1_per_plane: 16
workload:
  duration: 112ms
  step:
    - op: flows
      list:
        - {from: 0, to: 1, size: 50MB}
faults:
  - {kind: down, target: p0-t0-0, at: 4ms}
