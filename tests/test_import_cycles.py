from graphlib import TopologicalSorter

import grimp  # import-linter's graph. Its own contract for cycles compares folders, not modules.


def test_no_module_imports_itself_through_others():
    """Imports inside functions and under `TYPE_CHECKING` count too."""
    graph = grimp.build_graph("kvstore", "kvstore_cluster", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert "kvstore_cluster.member" in imports["kvstore.node.node"]
    assert "kvstore_cluster.election" in imports["kvstore_cluster.member"]
    TopologicalSorter(imports).prepare()  # Raises `CycleError`, which lists the cycle.
