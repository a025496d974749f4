"""Runs a job spec inside a Ray job. From the repository's root:

ray job submit --working-dir . -- python jobs/entry.py jobs/text_study.yaml [FLAG ...]
"""

import sys

from raycap.cli import main
from raycap.spec import job_of

if __name__ == "__main__":
    sys.argv.insert(1, job_of(sys.argv[1]) if sys.argv[1:] else "run")
    main()
