# How fast do 32 KiB Writes on four QPs go? Scaled down: cluster B is cut to 32 NICs, and the test
# to 1 GB.
#
# The bandwidth table of arXiv:2605.04333. NIC 16 is across a T1; for the same T0, use --set
# workload.step.0.list.0.to=1.
format: 1
fabric:
  nic: connectx-8       # 8 x 100Gb/s
  switch: spectrum-5
  gpus: 32
  gpus_per_t0: 16
  t1_per_plane: 16
transport:
  qps_per_peer: 4
  max_write: 32KiB
workload:
  step:
    - op: flows
      list:
        - {from: 0, to: 16, size: 1GB}
