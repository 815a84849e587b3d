# Do seven senders share one receiver evenly, and does a flow to its neighbour suffer? Scaled down:
# the incast lasts 30 ms.
#
# Figures 18c and A3a of arXiv:2605.04333, on cluster D. For the second, use --set
# transport.qps_per_peer=8.
format: 1
fabric:
  switch: tomahawk-5
  gpus: 16
  planes: 1             # one of Thor Ultra's 400Gb/s ports
  link_rate: 400Gb/s
  gpus_per_t0: 4
  t1_per_plane: 4
workload:
  step:
    - op: flows
      list:
        - {from: 11, to: 1, size: 1.5GB}   # the victim
        - {from: 4, to: 0, size: 200MB}
        - {from: 5, to: 0, size: 200MB}
        - {from: 6, to: 0, size: 200MB}
        - {from: 7, to: 0, size: 200MB}
        - {from: 8, to: 0, size: 200MB}
        - {from: 9, to: 0, size: 200MB}
        - {from: 10, to: 0, size: 200MB}
