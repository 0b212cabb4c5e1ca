"""Readable names for what is left of a control stream's THETAs, ETAs and variables."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from popdesign.language.names import free_names
from popdesign.language.tree import Call, Expression, Name
from popdesign.study.nonmem.effects import Owner
from popdesign.study.nonmem.program import Program, substituted

_PLUMBING = re.compile(r"MU_\w+|S\d+|SC|F|Y|W")


def _base(variable: str) -> str:
    return variable.partition("#")[0]


def tidied(program: Program) -> Program:
    """Folds an earlier value of a name into the one statement that uses it to set that name."""
    trees = [*program.variables.values(), *program.outputs.values()]
    uses = Counter(name for tree in trees for name in _mentions(tree))
    variables: dict[str, Expression] = {}
    for name, tree in program.variables.items():
        earlier = {
            used: variables.pop(used)
            for used in free_names(tree)
            if used in variables and uses[used] == 1 and _base(used) == _base(name)
            if len(_mentions(variables[used])) < 12
        }
        variables[name] = substituted(tree, earlier.get)
    return replace(program, variables=variables)


def _mentions(tree: Expression) -> list[str]:
    if isinstance(tree, Call):
        return [name for argument in tree.arguments for name in _mentions(argument)]
    return [tree.name] if isinstance(tree, Name) else []


def readable_names(program: Program, owners: Mapping[str, Owner]) -> dict[str, str]:
    """The last value of a variable keeps its name, and a THETA takes the name it was copied to."""
    taken = {name for name in program.inputs if name not in owners}
    names = {}
    for variable in reversed(list(program.variables)):
        names[variable] = _unused([re.sub(r"\W+", "_", _base(variable)).strip("_")], taken)
    for name, owner in owners.items():
        copies = [copy for copy in program.aliases.get(name, ()) if not _PLUMBING.fullmatch(copy)]
        copies.sort(key=lambda copy: copy.startswith("TV"))
        wishes = [*copies, owner.value.comment or "", _after_use(program, name)]
        names[name] = _unused([*wishes, re.sub(r"\W", "", name)], taken)
    return names


def _after_use(program: Program, parameter: str) -> str:
    """A name such as theta_CL, after the first variable that a THETA or ETA goes into."""
    for name in program.variables:
        telling = not _PLUMBING.fullmatch(_base(name))
        if telling and parameter in free_names(Name(name), program.variables):
            return f"{parameter.partition('(')[0].lower()}_{_base(name).removeprefix('TV')}"
    return ""


def _unused(wishes: Iterable[str], taken: set[str]) -> str:
    usable = [wish for wish in wishes if wish.isidentifier() and wish != "t"]
    numbered = (f"{usable[-1]}_{number}" for number in range(2, len(taken) + 3))
    name = next(name for name in (*usable, *numbered) if name not in taken)
    taken.add(name)
    return name


def with_named_outputs(program: Program, keys: Collection[str]) -> Program:
    """Each observed output as a variable: Y_DVID1 and so on, or a lone one's own name."""
    variables, outputs = dict(program.variables), dict(program.outputs)
    for key in keys:
        tree = outputs[key]
        while isinstance(tree, Name) and _base(tree.name) in ("Y", "F") and tree.name in variables:
            tree = variables[tree.name]
        if len(keys) > 1 or not (isinstance(tree, Name) and tree.name in variables):
            suffix = re.sub(r"\W", "", key.partition(":")[2]) if len(keys) > 1 else ""
            name = f"Y_{suffix}#{key}"
            variables[name], tree = tree, Name(name)
        outputs[key] = tree
    return replace(program, variables=variables, outputs=outputs).pruned()
