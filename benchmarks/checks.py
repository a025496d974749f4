"""Figures against their targets."""

import sys


class Checks:
    """Prints each figure beside its target. `finish` exits with 1 if any was missed."""

    def __init__(self):
        self._missed = False

    def at_least(self, name, value, target):
        self._note(name, value, value >= target, f"at least {target:g}")

    def at_most(self, name, value, target):
        self._note(name, value, value <= target, f"at most {target:g}")

    def _note(self, name, value, met, target):
        print(f"{name}: {value:.4g} ({target}{'' if met else ', MISSED'})", flush=True)
        self._missed |= not met

    def finish(self):
        sys.exit(int(self._missed))
