"""The error rate and the coverage of `--until-decided`, over seeded studies of up to 200 images."""

from benchmarks.checks import Checks
from tests.support.simulated_looks import stopped_studies

IMAGES, ROUNDS = 200, 1000


def main():
    checks = Checks()
    for effect in (0, 0.3, 0.8):
        found = stopped_studies(effect, IMAGES, ROUNDS, seed=0)
        print(f"effect {effect}: a median of {found['images'].median():.0f} images")
        checks.at_least("  intervals that hold it", found["covered"].mean(), 0.93)
        if not effect:
            checks.at_most("  falsely supported", found["supported"].mean(), 0.05)
    checks.finish()


if __name__ == "__main__":
    main()
