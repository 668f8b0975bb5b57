"""Whether a new judge may replace the one in use.

On a few dozen rows an interval nearly always holds 0, so "not shown to be worse" would let almost any judge through.
The measured figures themselves must not fall.
"""

from genprm.evaluation.figures import MAIN
from genprm.evaluation.usable import LEAD
from genprm.records import Json


def objection(new: Json, difference: Json) -> str | None:
    """Why the old judge stays, if it does. `new` is a summary, and `difference` the new judge minus the old."""
    if new.get(LEAD) is None:
        return "The test rows need good and faulty solutions to compare judges on."
    if new["good_rejected"] == 1 or new["faulty_caught"] == 0:
        return f"The new judge {'catches no faulty' if new['faulty_caught'] == 0 else 'passes no good'} solution."
    for name in (LEAD, "f1"):  # the second only where steps are labelled
        if (difference.get(name) or 0) < -1e-9:
            return f"The new judge is {-100 * difference[name]:.1f} points behind on '{MAIN[name]}'."
    return None
