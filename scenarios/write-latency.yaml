# How long does a 2-byte Write take? Scaled down: cluster B is cut to 32 NICs.
#
# The latency table of arXiv:2605.04333, which gives half of the time from post to completion. NIC
# 16 is across a T1; for the same T0, use --set workload.step.0.list.0.to=1.
format: 1
fabric:
  nic: connectx-8       # 8 x 100Gb/s
  switch: spectrum-5
  gpus: 32
  gpus_per_t0: 16
  t1_per_plane: 16
workload:
  steps: 100
  step:
    - op: flows
      list:
        - {from: 0, to: 16, size: 2B}
