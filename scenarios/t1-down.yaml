# Does a flow lose throughput for long when a T1 switch goes down and comes back? Scaled down:
# cluster B is cut to 32 NICs, and the outage to 8 ms.
#
# Figure 11 of arXiv:2605.04333.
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
  duration: 20ms
  step:
    - op: flows
      list:
        - {from: 0, to: 16, size: 50MB}
faults:
  - {kind: down, target: p0-t1-0, at: 4ms, for: 8ms}
