# What does a NIC link that is down for 40 s do to a job that only communicates? Scaled down: 16 GPUs.
#
# Try `twin compare nic-link-40s --transports mrc,roce`. Under RoCE the link is the NIC's only one.
format: 1
fidelity: hybrid
fabric:
  nic: connectx-8       # 8 x 100Gb/s
  gpus: 16
workload:
  duration: 50s
  step:
    - {op: all_reduce, size: 8GB}
faults:
  - {kind: down, target: nic5/p0, at: 5s, for: 40s}
