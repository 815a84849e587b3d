# How does RoCE's all-to-all compare with MRC's, with more QPs and under loss? Scaled down: the
# buffer is 64 MB at most.
#
# Figure 17 of arXiv:2605.04333, on cluster C. Try --set transport.qps_per_peer=16.
format: 1
fabric:
  nic: pollara
  switch: tomahawk-5
  gpus: 64
  planes: 1
  link_rate: 400Gb/s
  gpus_per_t0: 16
  t1_per_plane: 16
transport:
  kind: roce
workload:
  step:
    - {op: all_to_all, size: 64MB}
