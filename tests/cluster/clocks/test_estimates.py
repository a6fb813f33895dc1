"""The arithmetic: one exchange, the best of eight, Berkeley and Marzullo."""

from pytest import approx

from kvstore_cluster.clocks.estimates import Estimate, Samples, berkeley, marzullo


def between(*intervals):
    return [Estimate((low + high) / 2, (high - low) / 2, 0) for low, high in intervals]


def edges(estimate):
    return estimate.offset_ms - estimate.error_ms, estimate.offset_ms + estimate.error_ms


def test_an_exchange_leaves_out_the_time_that_the_other_side_took():
    assert Estimate.of_exchange(100, 1103, 1108, 109) == approx((1001, 2, 109), abs=0.01)


def test_the_least_delay_wins_until_drift_has_eaten_its_lead():
    samples = Samples()
    samples.add(Estimate(50, 0.1, 0))
    samples.add(Estimate(50.5, 1, 1000))
    assert samples.best(1000) == approx((50, 0.4, 1000))
    samples.add(Estimate(49.5, 1, 4000))
    assert samples.best(4000) == approx((49.5, 1, 4000))


def test_samples_of_a_clock_that_has_been_set_are_forgotten():
    samples = Samples()
    samples.add(Estimate(50, 0.1, 0))
    samples.add(Estimate(9000, 5, 1))
    assert samples.best(1).offset_ms == 9000


def test_berkeley_averages_all_but_the_outliers_if_they_are_a_majority():
    clocks = [Estimate(*clock, 0) for clock in [(0, 0), (2000, 1), (7000, 2), (4e6, 9), (-4e6, 9)]]
    assert berkeley(clocks, quorum=3) == approx((3000, 1, 0))
    assert berkeley(clocks[1:], quorum=3) is None


def test_marzullo_outvotes_a_falseticker_and_needs_a_majority():
    assert edges(marzullo(between((8, 12), (11, 13), (50, 51)), quorum=2)) == (11, 12)
    assert marzullo(between((8, 12), (13, 14), (50, 51)), quorum=2) is None
    assert marzullo([], quorum=1) is None


def test_a_falseticker_that_grazes_the_others_does_not_shut_out_the_truth():
    low, high = edges(marzullo(between((8, 12), (9, 13), (11.5, 20)), quorum=2))
    assert low <= 10 <= high
