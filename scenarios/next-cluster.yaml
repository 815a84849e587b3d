# Which network should a cluster of 16,384 GPUs have? Assumed: a job that leans on it. Llama 3 70B is
# trained on B200s, one sequence to a node, by a scheduler that takes nodes wherever they are.
#
# Try `twin search next-cluster`, or `twin compare next-cluster --fabrics multiplane,clos3,zcube`.
# With --set workload.placement=in_order, little leaves its T0, and the cheapest fabric will do.
format: 1
name: next-cluster
fidelity: hybrid
fabric:
  gpus: 16384
  gpus_per_node: 8
  switch: tomahawk-6
  links_per_pair: 16
workload:
  steps: 6
  model: llama3-70b
  parallel: {tp: 8, dp: 2048}
  global_batch: 2048
  sequence: 8192
  gpu: b200
  placement: random
