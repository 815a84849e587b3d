import json

import pytest

import twin

SAVES = ("workload.checkpoint_every=20min", "workload.restart_takes=5min")
COMPUTE = "workload.step=[{op: compute, time: 1s}, {op: all_reduce, size: 4kB}]"
LIGHT = "workload.step=[{op: all_to_all, size: 256kB}]"
SLOW = "faults=[{kind: slow, target: gpu1, factor: 80%}]"
GPU_HOURS_PER_S = 4 / 3600


@pytest.fixture
def ask(twin_command, small):
    def ask(target, *settings, flags=()):
        words = [word for each in settings for word in ("--set", each)]
        words += ["--seeds", 2, "--local", "--json", *flags]
        result = twin_command("triage", small, "--target", target, *words)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)

    return ask


def lost_s(answer):
    options = answer["options"].items()
    return {name: each["lost_gpu_hours"] / GPU_HOURS_PER_S for name, each in options if each}


def test_a_slow_gpu_against_the_closed_form(ask):
    answer = ask("gpu1", COMPUTE, SLOW, *SAVES, flags=("--repair-in", "2h"))
    # It loses a fifth of the time, and an eviction waits 10 min for the checkpoint.
    expected = {"keep": 7200 / 5, "evict": 600 / 5 + 300}
    assert lost_s(answer) == pytest.approx(expected, rel=0.002)
    assert answer["best"] == "evict" and not answer["too_close_to_call"]
    assert answer["flips_at_s"] == pytest.approx(2100, rel=0.002)
    near = ask("gpu1", COMPUTE, SLOW, *SAVES, flags=("--repair-in", "34min"))
    assert (near["best"], near["as_good"]) == ("keep", ["evict"])
    fresh = ask("gpu1", COMPUTE, SLOW, *SAVES, flags=("--last-checkpoint", "10s"))
    assert fresh["options"]["evict"]["how"].endswith("now")
    assert lost_s(fresh)["evict"] == pytest.approx(300 + 8, rel=0.002)


def test_a_dead_host_needs_checkpoints_and_a_spare(ask):
    dead = ("faults=[{kind: down, target: host0}]", COMPUTE)
    assert lost_s(ask("host0", *dead, *SAVES))["evict"] == pytest.approx(900, rel=0.002)
    assert "checkpoint_every" in ask("host0", *dead)["impossible"]["evict"]
    racks = ("fabric.gpus_per_node=2", "fabric.gpus_per_host=1", "workload.gpus_used_per_node=1")
    both = "faults=[{kind: down, target: host1}, {kind: down, target: host0, at: 1s}]"
    answer = ask("host0", both, COMPUTE, *racks, *SAVES)
    assert "too few spares" in answer["impossible"]["evict"]
    assert answer["options"]["keep"]["causes"]["standstill"] == pytest.approx(2 * 24)


def test_a_slow_uplink_is_drained_and_an_only_port_is_not(ask):
    answer = ask("spine-a", "faults=[{kind: slow, target: spine-a, factor: 2%}]", LIGHT, *SAVES)
    assert answer["best"] == "drain" and answer["options"]["evict"] is None
    one_plane = ("fabric.planes=1", "faults=[{kind: slow, target: nic0/p0, factor: 50%}]")
    assert ask("nic0/p0", COMPUTE, *one_plane)["options"]["drain"] is None


def test_a_dead_port_makes_the_other_plane_fatal(ask, tmp_path):
    rates = tmp_path / "rates.yaml"
    rates.write_text(
        "port: {element: nic_link, mtbf_hours: 1000, lasts: 1h}\n"
        "blip: {element: nic_link, mtbf_hours: 1, lasts: 1us}"
    )
    dead = "faults=[{kind: down, target: nic0/p0}]"
    keep = ask("nic0/p0", COMPUTE, dead, *SAVES, flags=("--rates", rates))["options"]["keep"]
    assert [(each["failure"], each["elements"]) for each in keep["newly_fatal"]] == [("port", 3)]
    # Its own other port, which a spare mends, and those of its two peers, which are waited for.
    expected = 24 / 1000 * (3 * 900 + 2 * (3600 - 3600 / 48)) * GPU_HOURS_PER_S
    assert keep["causes"]["fatal_failure"] == pytest.approx(expected, rel=0.01)


def share_lost(source, keys):
    """The share of its steps that the faults cost, by simulating the whole period."""
    scenario = twin.load(source, set=keys)
    faulty, healthy = (
        twin.run(each, local=True).summary["steps"]["count"]
        for each in (scenario, scenario.without_faults())
    )
    return 1 - faulty / healthy


def test_flaps_cost_what_the_whole_period_does(ask, small, tmp_path):
    keys = {"transport.remap_time": "200us", "workload.duration": "40ms"}
    keys["workload.step"] = "[{op: compute, time: 20us}, {op: all_to_all, size: 512kB}]"
    keys["faults"] = "[{kind: flap, target: nic0/p0, at: 1ms, for: 2ms, every: 10ms, times: 4}]"
    answer = ask("nic0/p0", *map("=".join, keys.items()), flags=("--repair-in", "40ms"))
    assert lost_s(answer)["keep"] == pytest.approx(0.04 * share_lost(small, keys), rel=0.1)
    assert "shut" in answer["options"]["drain"]["how"]


def test_a_flap_costs_again_when_routing_follows_it_many_steps_later(ask, small):
    keys = {"fidelity": "hybrid", "workload.duration": "200ms"}
    keys["transport"] = "{kind: roce, ib_timeout: 10, converge_after: 20ms}"
    keys["workload.step"] = "[{op: compute, time: 1ms}, {op: all_reduce, size: 16kB}]"
    keys["faults"] = "[{kind: flap, target: nic0/p0, at: 1ms, for: 5ms, every: 50ms, times: 4}]"
    answer = ask("nic0/p0", *map("=".join, keys.items()), flags=("--repair-in", "200ms"))
    assert lost_s(answer)["keep"] == pytest.approx(0.2 * share_lost(small, keys), rel=0.1)


@pytest.mark.parametrize(
    ("target", "faults", "words"),
    [
        ("gpu1", SLOW, "evicting was not priced"),
        ("gpu2", SLOW, "no fault of gpu2"),
        ("gpu2", "faults=[{kind: down, target: nic0}]", "fails even with gpu2 sound"),
    ],
)
def test_the_conclusion_says_what_was_not_priced(small, target, faults, words):
    keys = dict(each.split("=") for each in (COMPUTE, faults))
    answer = twin.triage(small, target, set=keys, seeds=2, local=True)
    assert words in answer.conclusion and words in answer.result.headline().lower()


def test_a_second_slow_gpu_is_named_and_both_can_be_priced(ask):
    both = "faults=[{kind: slow, target: [gpu1, gpu2], factor: 80%}]"
    alone = ask("gpu1", COMPUTE, both, *SAVES)
    assert alone["masked_by"] == ["gpu2"] and "--target gpu1,gpu2" in alone["notes"][0]
    assert ask("gpu1,gpu2", COMPUTE, both, *SAVES)["best"] == "evict"


def test_a_gpu_of_a_dead_host_stands_for_the_host(ask):
    dead = "faults=[{kind: down, target: host0}]", "fabric.gpus_per_node=2"
    answer = ask("gpu1", COMPUTE, *dead, *SAVES)
    assert (answer["target"], answer["best"]) == ("host0", "evict")


def test_flaps_that_are_survived_count_beside_those_that_kill(ask):
    def flaps(*lengths):
        flap = "{{kind: down, target: nic0/p0, at: {}min, for: {}}}".format
        faults = f"faults=[{', '.join(flap(*each) for each in enumerate(lengths))}]"
        saves = "workload.checkpoint_every=2s", "workload.restart_takes=1s"
        keys = faults, "fabric.planes=1", "transport={}", "workload.duration=4min", COMPUTE, *saves
        return lost_s(ask("nic0/p0", *keys, flags=("--repair-in", "4min")))["keep"]

    assert flaps("6s", "6s", "6s", "9s") > 0.8 * flaps("6s", "6s", "6s", "6s") > 15


def test_a_sound_part_costs_nothing(ask):
    answer = ask("nic0/p0", COMPUTE, "faults=[{kind: slow, target: p0-t0-0, factor: 50%}]", *SAVES)
    assert answer["best"] == "keep" and lost_s(answer)["keep"] == 0
    assert "p0-t0-0 covers more" in answer["notes"][0]


def test_a_job_that_fails_anyway_says_so(ask):
    answer = ask("spine-a", "faults=[{kind: down, target: nic0}]")
    assert answer["options"]["drain"] is None and "fails even with" in answer["notes"][0]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--target", "spine-c"], "did you mean spine-"),
        (["--target", ""], "--target"),
        (["--target", "nic0", "--repair-in", "5"], "--repair-in: 5 has no unit"),
        (["--target", "nic0", "--repair-in", "0"], "--repair-in"),
        (["--target", "nic0", "--last-checkpoint", "1min"], "takes checkpoints"),
        (["--target", "nic0", "--seeds", "1"], "--seeds must be from 2"),
    ],
)
def test_bad_input(twin_command, small, words, message):
    result = twin_command("triage", small, "--local", *words)
    assert result.exit_code == 2 and message in result.stderr
