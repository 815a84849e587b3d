# Does throughput follow the number of live links as a NIC loses four, one by one, and gets them
# back? Scaled down: cluster B is cut to 32 NICs, and the changes come 405 ms apart.
#
# Figure 9a of arXiv:2605.04333. Both NICs are on one T0, and both send. Each change stalls the four
# QPs for 400 ms, which costs nothing to simulate. With a shorter remap_time, use hybrid fidelity.
format: 1
fabric:
  nic: connectx-8       # 8 x 100Gb/s
  switch: spectrum-5
  gpus: 32
  gpus_per_t0: 16
  t1_per_plane: 16
transport:
  qps_per_peer: 4
workload:
  duration: 3245ms
  step:
    - op: flows
      list:
        - {from: 0, to: 1, size: 50MB}
        - {from: 1, to: 0, size: 50MB}
faults:
  - {kind: down, target: nic0/p0, at: 5ms, for: 2835ms}
  - {kind: down, target: nic0/p1, at: 410ms, for: 2025ms}
  - {kind: down, target: nic0/p2, at: 815ms, for: 1215ms}
  - {kind: down, target: nic0/p3, at: 1220ms, for: 405ms}
