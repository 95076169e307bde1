from benchmarks import run


def test_the_benchmarks_load():
    """No other test imports them all, so a rename in the source would break them unnoticed."""
    assert {"burst-services", "stateless", "replay"} <= run.rows(None).keys()
