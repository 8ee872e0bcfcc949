"""The names of the ways in which values and layouts vary, with the words that reports use for them."""

PLAIN = "plain"
# Inputs that `make_inputs` may never make, so that a difference there is no fault.
REPEATED, OTHER_NUMBERS = "repeated integers", "other Python floats"
# For problems whose own values have one sign. A regime that VALUES lacks is named by its description.
SIGNED, SIGNED_LARGE = "random signs", "random signs and values times 10"
CONTIGUOUS = "contiguous"
UPSTREAM = "the upstream gradient"  # as the one tensor whose values vary

VALUES = {
    PLAIN: "plain values",
    "tiny": "values times 1e-6",
    "small": "values times 1e-3",
    "large": "values times 10",
    "huge": "values times 300",
    "shifted": "values plus 10",
    "far_above": "values plus 1000",
    "far_below": "values minus 1000",
    "positive": "positive values",
    "negative": "negative values",
    "zeros": "zeros",
    "sparse": "sparse values",
    "ties": "small whole numbers",
    "constant": "constant values",
    "outliers": "outlying values",
    "row_scales": "rows of different scales",
    "cancel": "values that cancel",
}

# Those that leave a random draw as varied as it was.
AS_RANDOM = (PLAIN, SIGNED, SIGNED_LARGE, "tiny", "small", "large", "huge", "positive", "negative")

LAYOUTS = {
    CONTIGUOUS: "contiguous",
    "transposed": "transposed",
    "sliced": "sliced with step 2",
    "padded": "padded between rows",
    "offset": "offset by one element",
}

# These need three dimensions, and are named by their description.
LEADING_CUT, LEADING_SWAPPED = LEADING_LAYOUTS = "cut from longer leading dimensions", "with leading dimensions swapped"

CHANNELS_LAST = "channels last"

UPSTREAM_LAYOUTS = (CONTIGUOUS, "transposed", "sliced", "expanded")

# Regimes with a number in them are named by their description.
_SCALED, _PINNED = "values times ", "half of the values set to ±"


def scaled(factor: float) -> str:
    return f"{_SCALED}{factor:.3g}"


def scale_of(regime: str) -> float | None:
    return float(regime.removeprefix(_SCALED)) if regime.startswith(_SCALED) else None


def pinned(value: float) -> str:
    return f"{_PINNED}{value!r}"


def pin_of(regime: str) -> float | None:
    return float(regime.removeprefix(_PINNED)) if regime.startswith(_PINNED) else None
