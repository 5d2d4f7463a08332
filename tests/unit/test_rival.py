"""How the contest with LoRA is scored."""

from bench.rival.contest import ratios

OURS = {"seconds": 10, "error": 0.01, "max_kl": 1e-9}


def test_a_rival_is_timed_to_when_it_first_reached_our_error():
    curve = [[20, 0.5], [50, 0.01], [90, 0.02]]
    lora = {"curve": curve, "seconds": 100, "error": 0.005, "max_kl": 2}
    assert ratios(OURS, lora) == {"reaches_our_error": True, "time": 5, "error": 0.5, "max_kl": 2e9}


def test_a_rival_that_never_does_is_timed_to_its_end():
    found = ratios(OURS | {"error": 0}, {"curve": [], "seconds": 100, "error": 1, "max_kl": 2})
    assert (found["reaches_our_error"], found["time"], found["error"]) == (False, 10, "infinite")
