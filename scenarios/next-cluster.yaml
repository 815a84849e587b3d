# Which network should a cluster of 16,384 GPUs have, to train Llama 3 405B?
# Try `twin search next-cluster`, or `twin compare next-cluster --fabrics multiplane,clos3,zcube`.
format: 1
name: next-cluster
fidelity: hybrid
fabric:
  gpus: 16384
  gpus_per_node: 8
  switch: tomahawk-6
  links_per_pair: 8
workload:
  steps: 6
  model: llama3-405b
  parallel: {tp: 8, pp: 16, dp: 128}
  global_batch: 2048
  sequence: 8192
