"""What the runs that agree have shown, and what they have not."""

from contextlib import suppress
from typing import Any

import numpy as np

from nnferry.verify.compare import Tolerance, compare, is_float
from nnferry.verify.outline import Outline
from nnferry.verify.report import Run
from nnferry.verify.seeding import Sample
from nnferry.verify.side import Probed, RunFailed

_LISTED_BRANCHES = 6


class _Output:
    """One that depends on the inputs' elements."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.levels: set[Any] = set()
        self.size = 0
        self.holds_floats = self.is_noisy = False

    def is_shown(self) -> bool:
        """A result that gives one number throughout would agree on a source that does."""
        return len(self.levels) > 1 or (self.size == 1 and any(self.levels))

    def fault(self) -> str:
        if self.is_noisy:
            return f"{self.name} is lost in its own rounding noise"
        if self.levels:
            return f"{self.name} is {next(iter(self.levels))!r} throughout"
        return f"{self.name} {'has no finite element' if self.size else 'is empty'}"


class Evidence:
    def __init__(self, outline: Outline, probed: Probed | None, is_seeded: bool) -> None:
        self._outputs = {
            slot: _Output(name) for slot, name in enumerate(outline.outputs) if name not in outline.fixed_outputs
        }
        self._probed, self._is_seeded = probed, is_seeded
        self._branches_left = list(probed.branches) if probed else []

    def _new_branches(self, sample: Sample) -> set[str]:
        with suppress(RunFailed):
            if self._probed and self._branches_left:
                return self._probed.branches_taken(sample.feeds).intersection(self._branches_left)
        return set()

    def _unshown(self) -> dict[int, _Output]:
        return {slot: output for slot, output in self._outputs.items() if not output.is_shown()}

    def add(self, run: Run, sample: Sample) -> None:
        taken = self._new_branches(sample)
        self._branches_left = [label for label in self._branches_left if label not in taken]
        for slot, output in self._outputs.items():
            value = sample.expected[slot]
            output.levels.update(run.outputs[slot].levels)
            output.is_noisy |= run.outputs[slot].is_noisy
            output.size += value.size if isinstance(value, np.ndarray | np.generic) else len(value or ())
            output.holds_floats |= isinstance(value, np.ndarray) and is_float(value.dtype)

    def is_complete(self) -> bool:
        return not self._branches_left and not self._unshown()

    def may_gain_from(self, sample: Sample) -> bool:
        values = [(output, sample.expected[slot]) for slot, output in self._unshown().items()]
        is_new = any(not output.levels.issuperset(compare("", x, x, Tolerance()).levels) for output, x in values)
        return is_new or bool(self._new_branches(sample))

    def notes(self) -> list[str]:
        notes = [output.fault() for output in self._unshown().values() if output not in self._fatal()]
        if left := self._branches_left:
            more = f", and {len(left) - _LISTED_BRANCHES} more" if len(left) > _LISTED_BRANCHES else ""
            notes.append(f"these branches never ran: {', '.join(left[:_LISTED_BRANCHES])}{more}")
        return notes

    def _fatal(self) -> list[_Output]:
        """Beside other outputs, one class or one number may be just what the user's own inputs give."""
        unshown = list(self._unshown().values())
        if len(unshown) == len(self._outputs):
            return unshown
        return [
            output
            for output in unshown
            if output.holds_floats and (self._is_seeded or output.is_noisy or (output.size and not output.levels))
        ]

    def lack(self) -> str:
        """Why the agreement proves nothing. Empty if it does."""
        if not (fatal := self._fatal()):
            return ""
        advice = "real inputs with --inputs FILE.npz" if self._is_seeded else "other inputs"
        faults = ", and ".join(output.fault() for output in fatal)
        return f"in the source, {faults}, so agreement proves nothing. Give {advice}."
