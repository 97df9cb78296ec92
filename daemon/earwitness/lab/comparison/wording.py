"""Likelihood ratios in words. Each sentence is about the evidence, never about how probable a proposition is."""

VERBAL_SCALE = (
    (2, "weak"),
    (10, "moderate"),
    (100, "moderately strong"),
    (1000, "strong"),
    (10_000, "very strong"),
    (1_000_000, "extremely strong"),
)
"""Each degree of support, and the ratio at which it begins."""

LIMITS = (
    "A likelihood ratio is not the probability that the speakers are the same. That also depends on the other "
    "evidence, and is for the trier of fact.",
    "The ratio holds only as far as the reference population and its recordings resemble the case in sex, age, "
    "language, accent, speaking style, line and the time between recordings. The software cannot check these.",
    "Relatives, and people of like age and accent, may resemble each other more than the reference speakers do.",
    "Disguise, shouting, whisper, illness and intoxication change a voice in ways that are not modelled.",
    "Nothing here tests authenticity. An edited recording, a replay or a cloned voice can give a high ratio.",
    "Pitch, vowels and formants were measured automatically, with no correction by hand. The check for a second talker "
    "can miss short turns and overlapping speech.",
    "This is one acoustic analysis. It does not replace listening, or the analysis of accent and language.",
)


def _ratio(log10_lr: float) -> float:
    """For whichever proposition is favoured, to two figures, so that the words agree with the number printed."""
    return float(f"{10 ** abs(log10_lr):.2g}")


def _favoured_first(log10_lr: float) -> tuple[str, str]:
    return ("the same", "different") if log10_lr > 0 else ("different", "the same")


def statement(log10_lr: float) -> str:
    ratio = _ratio(log10_lr)
    if ratio < 1.1:
        return "The measurements are about equally probable whether the speakers are the same or different."
    favoured, other = _favoured_first(log10_lr)
    return (
        f"The measurements are about {ratio:,.{int(ratio < 10)}f} times more probable if the speakers are {favoured} "
        f"than if they are {other}."
    )


def conclusion(log10_lr: float) -> str:
    degrees = [degree for least, degree in VERBAL_SCALE if _ratio(log10_lr) >= least]
    if not degrees:
        return "The findings support neither proposition over the other."
    favoured, other = _favoured_first(log10_lr)
    return (
        f"The findings give {degrees[-1]} support for the view that the speakers are {favoured}, rather than {other}."
    )
