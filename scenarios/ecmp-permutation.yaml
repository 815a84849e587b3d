# How full does ECMP keep the links when every NIC sends to one other, and how full does spraying?
# Scaled down: 64 GPUs, and flows of 64 MB.
#
# Try --set transport.kind=mrc, and --set transport.kind=infiniband for adaptive routing.
format: 1
fabric:
  gpus: 64
  planes: 1
  link_rate: 400Gb/s
  gpus_per_t0: 8
  t1_per_plane: 8
transport:
  kind: roce
workload:
  step:
    - {op: permutation, size: 64MB}
