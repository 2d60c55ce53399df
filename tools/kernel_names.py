"""Short names for kernels, from their demangled symbols."""

import re


def short_name(symbol: str) -> str:
    """Such as `fused_tiles<32, 0>`: no namespaces, return type or parameters."""
    name = re.sub(r"\(anonymous namespace\)::|\w+::|^void ", "", symbol)
    # An enumerator is spelled as a cast of its number.
    name = re.sub(r"\([\w ]+\)(?=-?\d)", "", name)
    name = name.partition("(")[0].replace(" >", ">")
    return re.sub(r"GemmKind<(.*?)>", r"\1", name)


def family(name: str) -> str:
    return name.partition("<")[0]


def natural_order(name: str) -> list[str | int]:
    """A sort key under which tile 96 comes before tile 128."""
    return [int(part) if part.isdigit() else part for part in re.split(r"(\d+)", name)]
