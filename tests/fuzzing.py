"""JSON with one value changed."""

import json

from hypothesis import strategies as st

ODD = st.sampled_from([None, 0, -1, 1e308, float("nan"), "", "../x", [], {}, [0], True, "DELETE"])


def places(node, path=()):
    items = node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ()
    return [place for key, value in items for place in [(*path, key), *places(value, (*path, key))]]


def changed(content, path, value):
    parent = content = json.loads(json.dumps(content))
    for key in path[:-1]:
        parent = parent[key]
    if value == "DELETE":
        del parent[path[-1]]
    else:
        parent[path[-1]] = value
    return json.dumps(content)
