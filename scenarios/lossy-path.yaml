# Does a QP with 16 paths hold its rate when one of them drops 20% of its packets? Scaled down:
# cluster B is cut to 32 NICs, and the loss starts at 4 ms rather than 51 s.
#
# Figures 12 and 13 of arXiv:2605.04333. The seed picks the two T1s that NIC 0 uses in each plane;
# with another seed, the fault must name another link.
format: 1
seed: 1
fabric:
  nic: connectx-8       # 8 x 100Gb/s
  switch: spectrum-5
  gpus: 32
  gpus_per_t0: 16
  t1_per_plane: 16
transport:
  evs: 16
workload:
  duration: 20ms
  step:
    - op: flows
      list:
        - {from: 0, to: 16, size: 50MB}
        - {from: 16, to: 0, size: 50MB}
faults:
  - {kind: loss, target: p0-t0-0/p0-t1-6, rate: 20%, direction: out, at: 4ms}
