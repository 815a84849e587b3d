# When one flow is forced onto a path that another uses, does ECN move the other away? Scaled down:
# one plane of cluster B with two T1s, and the collision comes at 10 ms rather than 65 s.
#
# Figure 14 of arXiv:2605.04333. A scenario cannot pin a QP to an EV, so both flows spray over both
# T1s until the drain leaves NIC 2 only the first. They meet on that T1's link to the receivers' T0.
format: 1
fabric:
  switch: spectrum-5
  gpus: 6
  planes: 1
  link_rate: 100Gb/s
  gpus_per_t0: 2
  t1_per_plane: 2
transport:
  evs: 2
workload:
  step:
    - op: flows
      list:
        - {from: 0, to: 4, size: 500MB}
        - {from: 2, to: 5, size: 500MB}
faults:
  - {kind: drain, target: p0-t0-1/p0-t1-1, at: 10ms}
