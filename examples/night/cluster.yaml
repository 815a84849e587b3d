# A made-up cluster and its job, for docs/tutorial.md.
name: night
fidelity: hybrid
fabric:
  file: topology.dot
  system: hgx-h100
  planes: 2
  link_rate: 200Gb/s
workload:
  steps: 10
  model: llama3-8b
  parallel: {tp: 1, pp: 1}
  global_batch: 256
  sequence: 2048
  data_parallel: fsdp
