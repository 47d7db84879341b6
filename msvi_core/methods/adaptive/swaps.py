"""The sets of effects between which the sampler makes swap moves."""

from dataclasses import dataclass

import numpy as np

from msvi_core.methods.adaptive.design import DesignMatrix
from msvi_core.methods.adaptive.terms import TermKind
from msvi_core.methods.ranking.encoding import EncodedVariables
from msvi_core.methods.ranking.groups import AssociationMatrix

MIN_SWAP_ASSOCIATION = 0.5
MIN_COLLINEAR_ASSOCIATION = 0.85
MIN_DERIVED_GAIN = 0.1
"""A variable is derived from a pair if it correlates this much more with both than with either."""
MAX_TRIPLES = 6
MIN_TERM_CORRELATION = 0.4


@dataclass
class Swap:
    """An effect, and other effects that could explain the same data instead.

    Attributes
    ----------
    effect, alternatives
        Block indices.
    is_collinear
        Whether their coefficients are also drawn jointly where both sides are included.
    rate
        The fraction of the chains that the last move changed.
    """

    effect: int
    alternatives: list[int]
    is_collinear: bool = True
    rate: float = 1.0

    @property
    def effects(self) -> list[int]:
        """The block indices of both sides."""
        return [self.effect, *self.alternatives]


def find_variable_swaps(variables: EncodedVariables) -> list[Swap]:
    """Return swaps of the most associated pairs, and within triples such as weight, height and BMI.

    There is at most one pair for each variable on average.
    """
    associations = AssociationMatrix(variables)
    pairwise = associations.compute_pairwise()
    upper = np.triu(pairwise, 1)
    strongest = np.argsort(-upper, axis=None, kind="stable")[: len(variables)]
    strongest = strongest[upper.flat[strongest] >= MIN_SWAP_ASSOCIATION]
    swaps, triples = [], set[frozenset[int]]()
    for first, second in (divmod(index, len(variables)) for index in strongest.tolist()):
        swaps.append(Swap(first, [second], pairwise[first, second] >= MIN_COLLINEAR_ASSOCIATION))
        multiple = associations.compute_multiple([first, second])
        gain = multiple - pairwise[[first, second]].max(axis=0)
        third = int(np.where(gain >= MIN_DERIVED_GAIN, multiple, 0).argmax())
        is_derived = (
            gain[third] >= MIN_DERIVED_GAIN and multiple[third] >= MIN_COLLINEAR_ASSOCIATION
        )
        triple = frozenset((first, second, third))
        if is_derived and len(triple) == 3 and triple not in triples and len(triples) < MAX_TRIPLES:
            triples.add(triple)
            # The closer alternative is proposed first, and the third variable completes it.
            swaps += [Swap(first, [second, third]), Swap(second, [first, third], False)]
    return swaps


def find_term_swaps(design: DesignMatrix, new_term_count: int) -> list[Swap]:
    """Return swaps of each of the last terms of `design` with the most similar earlier one.

    An interaction is also swapped with its variables' main effects.
    """
    first_effect, swaps = len(design.variables), []
    correlation = abs(design.compute_term_correlation())
    for index in range(len(design.terms) - new_term_count, len(design.terms)):
        term = design.terms[index]
        if term.kind is TermKind.INTERACTION:
            swaps.append(Swap(first_effect + index, sorted(term.variables)))
        is_alike = [other.kind is term.kind for other in design.terms[:index]]
        similarity = correlation[index, :index] * is_alike
        for other in np.argsort(-similarity)[:2].tolist():
            if similarity[other] >= MIN_TERM_CORRELATION:
                is_collinear = similarity[other] >= MIN_COLLINEAR_ASSOCIATION
                swaps.append(Swap(first_effect + index, [first_effect + other], is_collinear))
    return swaps
