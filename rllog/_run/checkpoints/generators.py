"""The random generators of Python, NumPy and torch, behind one pair of functions."""

import random
import sys
from typing import Any

import numpy as np

from ..._support.process import load

_BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")


def kind_of(thing: Any) -> str | None:
    """Which generator it is, if any. The modules `random` and `numpy.random` count as one each."""
    if thing is random or isinstance(thing, random.Random):
        return None if isinstance(thing, random.SystemRandom) else "random.Random"
    if thing is np.random or isinstance(thing, np.random.RandomState):
        return "numpy.random.RandomState"
    if isinstance(thing, np.random.Generator):
        return "numpy.random.Generator"
    if isinstance(thing, np.random.BitGenerator):
        return "numpy.random.BitGenerator"
    # torch answers `isinstance` for this class in Python, which is slow.
    if getattr(sys.modules.get("torch"), "Generator", None) in type(thing).__mro__:
        return "torch.Generator"
    return None


def get_state(generator: Any) -> Any:
    match kind_of(generator):
        case "random.Random":
            return generator.getstate()
        case "numpy.random.RandomState":
            return generator.get_state(legacy=False)
        case "torch.Generator":
            return {"device": str(generator.device), "bytes": generator.get_state()}
    bits = getattr(generator, "bit_generator", generator)
    seeds = getattr(bits, "seed_seq", None)  # They decide what `spawn` gives.
    is_known = isinstance(seeds, np.random.SeedSequence)
    return {**bits.state, "seeds": seeds.state if seeds and is_known else None}


def set_state(generator: Any, state: Any) -> None:
    match kind_of(generator):
        case "random.Random":
            generator.setstate(state)
        case "numpy.random.RandomState":
            generator.set_state(state)
        case "torch.Generator":
            generator.set_state(state["bytes"])
        case _:
            bits = getattr(generator, "bit_generator", generator)
            bits.state = state
            # Only unpickling can set the seeds, and only from NumPy 2 on.
            if state["seeds"] and isinstance(bits.__getstate__(), tuple):
                bits.__setstate__((state, np.random.SeedSequence(**state["seeds"])))


def create(kind: str, state: Any) -> Any:
    """A new generator in that state. None if its algorithm is not one of NumPy's own."""
    generator: Any
    if kind == "random.Random":
        generator = random.Random()
    elif kind == "torch.Generator":
        generator = load("torch").Generator(state["device"])
    elif state["bit_generator"] not in _BIT_GENERATORS:
        return None
    else:
        generator = getattr(np.random, state["bit_generator"])()
        if kind == "numpy.random.RandomState":
            generator = np.random.RandomState(generator)
        elif kind == "numpy.random.Generator":
            generator = np.random.Generator(generator)
    set_state(generator, state)
    return generator
