"""The names of the ways in which values and layouts vary, with the words that reports use for them."""

PLAIN = "plain"
CONTIGUOUS = "contiguous"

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

LAYOUTS = {
    CONTIGUOUS: "contiguous",
    "transposed": "transposed",
    "sliced": "sliced with step 2",
    "padded": "padded between rows",
    "offset": "offset by one element",
}

UPSTREAM_LAYOUTS = (CONTIGUOUS, "transposed", "sliced", "expanded")
