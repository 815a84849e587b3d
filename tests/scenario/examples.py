"""Scenarios for the tests, and ways to vary them."""

import pytest

from twin.scenario import ScenarioError, load

SMALLEST = {"fabric": {"gpus": 64}, "workload": {"step": [{"op": "all_reduce", "size": "2MB"}]}}

TYPICAL = """\
# Does the job ride out a reboot?
fabric:
  gpus: 64
  nic_latency: 2.1\N{MICRO SIGN}s
workload:
  steps: 200
  step:
    - {op: compute, time: 500us, jitter: 2%}
    - {op: all_reduce, size: 2MB}
faults:
  - {kind: reboot, target: p0-t1-3, at: 20ms, for: 50ms}
"""

EVERYTHING = """\
format: 1
name: "1e3"
seed: 9223372036854775807
fidelity: packet
start: 2026-03-01T14:00:00.25+05:30
payload: yes
names:
  host.a: [nic0, nic1]
  "null": p0-t0-1
  rack: [host.a, "null"]
fabric:
  kind: multiplane
  gpus: 61
  planes: 3
  link_rate: 12.5GB/s
  gpus_per_t0: 12
  t1_per_plane: 2
  links_per_pair: 3
  gpus_per_node: 1
  link_latency: 0
  switch_latency: 0.6 us
  nic_latency: 1234567ps
  trimming: true
  queue: 100KiB
  control_queue: 1234567B
  control_burst: 5
  ecn_min: 0
  ecn_max: 50kB
  ecn_last_hop: true
transport:
  kind: mrc
  mtu: 1024
  qps_per_peer: 2
  max_write: 2147483647B
  evs: 30
  backup_evs: 0
  ev_min_active: 3
  mpr: 2
  dynamic_mpr_pool: 16
  max_write_imm: 4
  sack_threshold: 1B
  first_psn: 0xffffff
  timeout: 0
  linear_retries: 0
  exponential_retries: 25
  count_trims: true
  loss_margin: 7us
  tail_probe_after: 9us
  probe_period: 2ms
  probe_period_max: 90s
  probe_successes: 1
  retire_after_failed_probes: 4
  port_status_delay: 1.5s
  congestion_control: nscc
  target_delay: 3us
  receive_rate: 200 Gbps
  receive_buffer: 1MB
  usids_per_address: 2
workload:
  duration: 2min
  timeout: 1h
  step:
    - {op: compute, time: 500us, jitter: 0.123456789012345, ranks: 5}
    - {op: moe, tokens: 128, hidden: 4096, experts: 7, top_k: 3, skew: 1.05, ranks: "0-3,8-11"}
    - {op: all_reduce, size: 5GiB, algorithm: tree, chunk: 1MB, ranks: [3, 1, 2, 10-12]}
    - {op: reduce_scatter, size: 1B, algorithm: direct, ranks: 0-59, group_size: 6}
    - {op: all_gather, size: 1kB}
    - {op: all_to_all, size: 1kB}
    - {op: permutation, size: 1kB}
    - {op: flows, list: [{from: 0, to: 60, size: 1GB}, {from: 1, to: 0, size: 1B, start: 3us}]}
faults:
  - {kind: down, target: "p0-t1-1/p0-t0-5:2"}
  - {kind: reboot, target: p*-t1-1, at: 14:00:01, for: 1s, silent_for: 1ms, stagger: 2s}
  - {kind: flap, target: rack, for: 1ms, every: 5ms, times: 6}
  - {kind: blackhole, target: p1/nic7, at: 0, direction: in}
  - {kind: loss, target: [node3, p2], rate: 1.0e-9, per_minute: 0.5, for: 3s}
  - {kind: slow, target: gpu*, factor: 33.3%, at: 2026-03-01T09:00:00Z}
  - {kind: drain, target: p1, at: 1s, for: null}
expect:
  step_p99: 3ms
  step_max: 4ms
  qp_failures: 0
  slowdown: 2.5x
"""


def scenario(**sections):
    return load(SMALLEST | sections)


def refusal(source=SMALLEST, set=None, **sections):
    with pytest.raises(ScenarioError) as caught:
        load(source | sections if sections else source, set)
    return str(caught.value)


def written(folder, text, name="case.yaml"):
    path = folder / name
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path
