"""What keeps the source easy to find one's way in."""

import ast
from collections import defaultdict
from pathlib import Path

import grimp
from scipy import sparse
from scipy.sparse.csgraph import connected_components

PROJECT = Path(__file__).parents[1]
SOURCES = [*PROJECT.glob("fitcore/**/*.py"), *PROJECT.glob("backends/**/*.py")]


def nodes(kind):
    for path in SOURCES:
        tree = ast.parse(path.read_text("utf-8"))
        yield from ((path, node) for node in ast.walk(tree) if isinstance(node, kind))


def test_the_only_import_circle_is_that_of_an_expression_and_its_terms():
    graph = grimp.build_graph("fitcore", "fitcore_backends", cache_dir=None)
    modules = sorted(graph.modules)
    links = sparse.lil_array((len(modules), len(modules)))
    for row, module in enumerate(modules):
        links[row, [*map(modules.index, graph.find_modules_directly_imported_by(module))]] = 1
    circles = defaultdict(list)
    for module, label in zip(
        modules, connected_components(links, connection="strong")[1], strict=True
    ):
        circles[label].append(module)
    assert [names for names in circles.values() if len(names) > 1] == [
        ["fitcore.modeling.expression", "fitcore.modeling.terms"]
    ]


def test_a_class_name_has_one_meaning():
    homes = defaultdict(list)
    for path, node in nodes(ast.ClassDef):
        homes[node.name.lstrip("_")].append(path.name)
    assert {name: files for name, files in homes.items() if len(files) > 1} == {}


def test_only_auto_names_a_backend():
    backends = {"native", "highs", "scip", "pulp", "cvxpy"}
    files = {
        path.relative_to(PROJECT) for path, node in nodes(ast.Constant) if node.value in backends
    }
    assert {path.name for path in files if path.parts[0] == "fitcore"} == {"auto.py"}
