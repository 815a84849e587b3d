# Can Clustermapper find a NIC link that keeps its carrier but drops packets, and does the job
# recover?
#
# MRC loads all planes equally, so it cannot leave such a link by itself. Look for mapper_found in
# events.jsonl, and at the step times before and after. Then try --set clustermapper.deny=false.
format: 1
fabric:
  gpus: 16
clustermapper:
  period: 1ms
workload:
  duration: 40ms
  step:
    - {op: compute, time: 200us}
    - {op: all_reduce, size: 2MB}
faults:
  - {kind: loss, target: nic5/p3, rate: 10%, at: 5ms}
