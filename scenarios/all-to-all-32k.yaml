# How much faster is an all-to-all under MRC than under RoCE, beyond 32,000 GPUs? Assumed: groups of
# 64 GPUs in nodes of 8, 256 MB each, 800 Gb/s NICs and non-blocking fabrics of 51.2 Tb/s switches.
#
# The press has "up to 35%", and gives no set-up. These switches need two tiers for eight planes, and
# three for RoCE's single port: --set transport.kind=roce --set fabric.kind=clos3. Try also --set
# workload.placement=random, which spreads each group over the cluster.
format: 1
fidelity: hybrid
fabric:
  nic: connectx-8                   # 8 x 100Gb/s
  switch: tomahawk-5
  gpus: 32768
  gpus_per_node: 8
workload:
  step:
    - {op: all_to_all, size: 256MB, group_size: 64}   # DeepSeek-V3's expert groups are of 64
