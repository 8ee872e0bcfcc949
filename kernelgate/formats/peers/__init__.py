"""Other harnesses' formats. `documents` and `gathering` read data anywhere; the rest runs inside a sandbox."""
