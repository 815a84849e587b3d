# How much does random loss at every NIC slow a 64-way all-to-all? Scaled down: the buffer is 256 MB
# at most.
#
# Figure 17 of arXiv:2605.04333, on cluster C. Try --set faults=null and --set
# workload.step.0.size=4MB.
format: 1
fabric:
  nic: pollara          # 4 x 100Gb/s
  switch: tomahawk-5
  gpus: 64
transport:
  evs: 256
workload:
  step:
    - {op: all_to_all, size: 256MB}
faults:
  - {kind: loss, target: nic*, direction: in, rate: 0.1%}
