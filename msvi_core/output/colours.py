"""The colours of states, transitions and levels, which are the same on every page and file."""

from collections.abc import Iterable
from itertools import cycle

from msvi_core.data.cohort import Transition
from msvi_core.data.text import affirms_topic

GREY = "#A3A9B2"
NO_EVIDENCE_COLOUR = "rgba(140,147,158,0.55)"  # Translucent, so it recedes on a dark page too.
WHISKER_COLOUR = "#6F7784"

# From Okabe and Ito's palette and Tol's: distinct for colour-blind readers, on white and black.
_RESERVED_COLOURS = {
    "death": "#D55E00",
    "discharge": "#009E73",
    "icu": "#0072B2",
    "ward": "#56B4E9",
}
_OTHER_COLOURS = ("#CC79A7", "#E69F00", "#7B68C8", "#999933", "#AA4499", "#44AA99")
LEVEL_COLOURS = ("#0072B2", "#E69F00", "#AA4499", "#44AA99", "#999933", "#56B4E9", "#CC79A7")
"""For the curves of a variable's levels, or of patient profiles. None is the colour of death."""


def assign_state_colours(
    transitions: Iterable[Transition], states: Iterable[str] = ()
) -> dict[str, str]:
    """Return the colour of each state in `transitions` or `states`.

    The state that is named as death is always vermilion, discharge green, ICU blue and the ward
    sky blue; of several such names, the shortest has that colour. No other state is vermilion.
    The colours do not depend on the order of the arguments.
    """
    transitions = list(transitions)
    targets = sorted({transition.target for transition in transitions})
    origins = sorted({transition.origin for transition in transitions})
    names = list(dict.fromkeys([*targets, *origins, *sorted(states)]))
    colours: dict[str, str] = {}
    unused = []
    for topic, colour in _RESERVED_COLOURS.items():
        if matches := [
            name for name in names if name not in colours and affirms_topic(name, topic)
        ]:
            colours[min(matches, key=len)] = colour
        elif topic != "death":
            unused.append(colour)
    others = [name for name in names if name not in colours]
    return colours | dict(zip(others, cycle([*_OTHER_COLOURS, *unused])))


def assign_transition_colours(transitions: Iterable[Transition]) -> dict[Transition, str]:
    """Return the colour of each of `transitions`, which is that of its target state."""
    transitions = list(transitions)
    state_colours = assign_state_colours(transitions)
    return {transition: state_colours[transition.target] for transition in transitions}


def with_opacity(colour: str, opacity: float) -> str:
    """Return the '#RRGGBB' `colour` as a translucent CSS colour, for light and dark pages."""
    red, green, blue = bytes.fromhex(colour[1:])
    return f"rgba({red},{green},{blue},{opacity:.2f})"


def choose_text_colour(background: str) -> str:
    """Return 'black' or 'white', whichever is more legible on the '#RRGGBB' `background`."""
    red, green, blue = bytes.fromhex(background[1:])
    return "black" if 0.299 * red + 0.587 * green + 0.114 * blue > 125 else "white"
