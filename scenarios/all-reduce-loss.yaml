# How much does random loss at every NIC slow a 64-way ring AllReduce? Scaled down: the buffer is
# 256 MB, where the paper goes up to 16 GB.
#
# Figure 16 of arXiv:2605.04333, on cluster C. Try --set faults.0.rate=1%, --set faults=null and
# --set workload.step.0.size=4MB.
format: 1
fabric:
  nic: pollara          # 4 x 100Gb/s
  switch: tomahawk-5
  gpus: 64
transport:
  evs: 256
workload:
  step:
    - {op: all_reduce, size: 256MB, algorithm: ring}
faults:
  - {kind: loss, target: nic*, direction: in, rate: 0.1%}
