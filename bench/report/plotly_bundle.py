"""plotly.js without the chart types that a page does not use.

The whole bundle is 4.7 MB, most of it maps and 3D, and a browser takes over a second to load it. esbuild has wrapped
each of its modules in a function that is called on first use, so a module that nothing calls can be left out.
"""

import re
from collections.abc import Iterable
from functools import cache

from plotly.offline import get_plotlyjs

NAME = r"[\w$]+"
# `name()`, written backwards: a pattern that starts with fixed text is found ten times faster.
REVERSED_CALL = re.compile(rf"\)\(({NAME})(?![\w$.])")


@cache
def plotly_js(trace_types: frozenset[str]) -> str:
    """A bundle that is built in another way is used whole."""
    whole: str = get_plotlyjs()
    wrappers = "|".join(map(re.escape, re.findall(rf"var ({NAME})=\([\w,]+\)=>\(\)=>", whole[:5000])))
    head, *modules = re.split(rf";(?=var {NAME}=(?:{wrappers})\((?:\([\w$,]*\)|{NAME})=>\{{)", whole)
    registered = re.search(r"\.register\(\[([\w$(),]+)\]\)", modules[-1]) if wrappers and modules else None
    if not registered:
        return whole
    defines = re.compile(rf"[ ,]({NAME})=(?:{wrappers})\(")
    homes = {name: number for number, module in enumerate(modules) for name in defines.findall(module)}

    @cache
    def calls(code: str) -> set[int]:
        names = (name[::-1] for name in REVERSED_CALL.findall(code[::-1]))
        return {homes[name] for name in names if name in homes}

    def needed_by(code: str) -> set[int]:
        found = set(new := calls(code))
        while new := {inner for number in new for inner in calls(modules[number])} - found:
            found |= new
        return found

    own_types = [set(re.findall(r'moduleType:"trace",name:"(\w+)"', module)) for module in modules]

    def is_wanted(needed: Iterable[int]) -> bool:
        """Scatter plots are part of the core."""
        types = {name for number in needed for name in own_types[number]} - {"scatter"}
        return bool(types) and types <= trace_types

    wanted = [call for call in registered[1].split(",") if is_wanted(needed_by(call))]
    modules[-1] = modules[-1].replace(registered[1], ",".join(wanted))
    return ";".join([head, *(modules[number] for number in sorted(needed_by(modules[-1]) | {len(modules) - 1}))])
