# What do ECMP's collisions cost when two racks send to the other two, host to host? Scaled down:
# each flow is 100 MB.
#
# Figure A2 of arXiv:2605.04333, on cluster D. `one-to-one` is the same under MRC. Try other seeds,
# --set transport.qps_per_peer=8 and --set transport.congestion_control=none.
format: 1
fabric:
  switch: tomahawk-5
  gpus: 16
  planes: 1             # one 400Gb/s port of a Thor Ultra, with a ConnectX's DCQCN
  link_rate: 400Gb/s
  gpus_per_t0: 4
  t1_per_plane: 4
transport:
  kind: roce
workload:
  step:
    - op: flows
      list:
        - {from: 0, to: 8, size: 100MB}
        - {from: 1, to: 9, size: 100MB}
        - {from: 2, to: 10, size: 100MB}
        - {from: 3, to: 11, size: 100MB}
        - {from: 4, to: 12, size: 100MB}
        - {from: 5, to: 13, size: 100MB}
        - {from: 6, to: 14, size: 100MB}
        - {from: 7, to: 15, size: 100MB}
