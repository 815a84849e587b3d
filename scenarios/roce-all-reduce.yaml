# How many QPs does RoCE need to match MRC in a ring AllReduce, and what does loss do to it? Scaled
# down: 32 GPUs and 64 MB, where the paper has 64 GPUs and up to 16 GB.
#
# Figure 16 of arXiv:2605.04333, on cluster C. The paper does not give its ring. This one changes T0
# at every hop, as one that stays under a T0 hardly meets ECMP. Try --set transport.qps_per_peer=8.
format: 1
fabric:
  nic: pollara
  switch: tomahawk-5
  gpus: 32
  planes: 1
  link_rate: 400Gb/s
  gpus_per_t0: 8
  t1_per_plane: 8
transport:
  kind: roce
workload:
  step:
    - op: all_reduce
      size: 64MB
      algorithm: ring
      ranks: [0, 8, 16, 24, 1, 9, 17, 25, 2, 10, 18, 26, 3, 11, 19, 27,
              4, 12, 20, 28, 5, 13, 21, 29, 6, 14, 22, 30, 7, 15, 23, 31]
