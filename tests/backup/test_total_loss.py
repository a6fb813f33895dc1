"""A short form of `make archive`."""

from tests.backup.total_loss import check_restore, lose_everything


def test_a_cluster_that_lost_every_node_is_restored_to_before_its_history(launch, tmp_path):
    place, data = tmp_path / "archive", tmp_path / "data"
    cluster = launch(3, direct=True, flags=["--archive", str(place), "--history-size", "64KiB"])
    bank = lose_everything(cluster, 4096, 30, lambda: cluster.stop(cluster.primary()))
    assert check_restore(bank, place, data) >= 90
    assert check_restore(bank, place, data, "--at", 45) == 45
