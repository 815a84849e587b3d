# Can Clustermapper find a NIC link that keeps its carrier but drops packets, and does the job
# recover?
#
# A path that loses only now and then passes its probes, so MRC keeps returning to such a link. The
# agents probe ten times as often as usual, to keep the run short. Look for mapper_found in
# events.jsonl, and at the step times before and after. Then try --set clustermapper.deny=false.
format: 1
fabric:
  gpus: 16
clustermapper:
  period: 100us
workload:
  duration: 40ms
  step:
    - {op: all_reduce, size: 2MB}
faults:
  - {kind: loss, target: nic5/p3, rate: 2%, at: 5ms}
