# What does a job lose when one of a NIC's two bonded links fails? Assumed: TP 8 and DP 32, LLaMA's
# batch of 4M tokens, and Megatron's default of reducing fp32 gradients after the backward pass.
#
# Section 9.3 of Alibaba HPN (SIGCOMM 2024), which gives the model and the cluster but no layout. Its
# section 9.2 measures one all-reduce for each rail, which is what TP 8 makes. Try --set
# workload.parallel.tp=1 and --set transport.bonded=false.
format: 1
fidelity: hybrid
fabric:
  kind: rail
  nic: connectx-7
  switch: tomahawk-5                # assumed: one chip of 51.2 Tb/s
  gpus: 256
  gpus_per_node: 8
  planes: 2                         # 2 x 200Gb/s, to two ToRs
  gpus_per_t0: 32                   # a rail of all 32 hosts
transport:
  kind: roce
  bonded: true
workload:
  duration: 60s
  model: llama-7b
  gpu: h800
  parallel: {tp: 8, pp: 1}
  global_batch: 2048
  sequence: 2048
  gradient_precision: fp32
  bucket: 32GB                      # all of them at once
faults:
  - {kind: down, target: nic42/p0, at: 20s}
