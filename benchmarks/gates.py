"""How often the nightly gates trip: for a model that is no worse, and for one that is."""

from benchmarks.checks import Checks
from benchmarks.measuring import parser
from tests.support.simulated_nights import NIGHTS, SHIPPED, World, false_alarms, power


def main():
    file, checks = parser(__doc__).parse_args().data / "captions/captions_val2017.json", Checks()
    for name, size, gates, references in [
        ("jobs/nightly.yaml", 2000, SHIPPED, True),
        ("default gates", 200, None, True),
        ("default gates", 60, None, True),
        ("default gates, no references", 60, None, False),
    ]:
        tripped = false_alarms(World(file, references=references), size, gates)
        checks.at_most(f"{name}, {size} images: {dict(tripped)}", tripped["nights"] / NIGHTS, 0.02)
    for gate in SHIPPED:
        found = power(World(file), gate, SHIPPED, NIGHTS if gate.metric == "cider" else 40)
        checks.at_least(f"{gate.metric} loses 3 x {gate.tolerance}: trips", found, 0.95)
    checks.finish()


if __name__ == "__main__":
    main()
