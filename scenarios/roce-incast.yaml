# What does an incast under PFC, with and without DCQCN, cost a flow to the receiver's neighbour?
# Scaled down: the incast lasts under 40 ms.
#
# The switches can hold tens of MB of each flow, so `twin validate` runs them for longer.
# Figures 18a, 18b, A3b and A3c of arXiv:2605.04333, on cluster D. Try --set
# transport.congestion_control=none, --set transport.qps_per_peer=8, and other seeds.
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
        - {from: 11, to: 1, size: 2GB} # the victim
        - {from: 4, to: 0, size: 250MB}
        - {from: 5, to: 0, size: 250MB}
        - {from: 6, to: 0, size: 250MB}
        - {from: 7, to: 0, size: 250MB}
        - {from: 8, to: 0, size: 250MB}
        - {from: 9, to: 0, size: 250MB}
        - {from: 10, to: 0, size: 250MB}
