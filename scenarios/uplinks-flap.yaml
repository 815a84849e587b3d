# What does a flow lose when eight T0-T1 links flap together? Scaled down: cluster B is cut to 32
# NICs, and the flapping lasts 20 ms rather than seconds.
#
# Figure 9d of arXiv:2605.04333. Every one of the links is on the flow's paths.
format: 1
fabric:
  nic: connectx-8       # 8 x 100Gb/s
  switch: spectrum-5
  gpus: 32
  gpus_per_t0: 16
  t1_per_plane: 16
workload:
  duration: 30ms
  step:
    - op: flows
      list:
        - {from: 0, to: 16, size: 50MB}
faults:
  - {kind: flap, target: p*-t0-0/p*-t1-0, at: 4ms, for: 2ms, every: 4ms, times: 5}
