"""Functions that generated code calls. A package gets a copy of just those that it needs."""
