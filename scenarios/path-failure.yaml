# How soon does a QP at full rate stop using a dead path, and how many packets does it lose first?
# Scaled down: cluster B is cut to 32 NICs, and each of nine flaps to 1 ms.
#
# From the text of arXiv:2605.04333. With 16 T1s in each of 8 planes, the link carries one of the
# QP's 128 EVs.
format: 1
fabric:
  nic: connectx-8       # 8 x 100Gb/s
  switch: spectrum-5
  gpus: 32
  gpus_per_t0: 16
  t1_per_plane: 16
workload:
  duration: 28ms
  step:
    - op: flows
      list:
        - {from: 0, to: 16, size: 50MB}
faults:
  - {kind: flap, target: p0-t0-0/p0-t1-0, at: 1ms, for: 1ms, every: 3ms, times: 9}
