"""Runs a job spec inside a Ray job. From the repository's root:

ray job submit --working-dir . -- python jobs/entry.py jobs/text_study.yaml [FLAG ...]
"""

import sys
from contextlib import suppress

from raycap.cli import main
from raycap.errors import InputError
from raycap.spec_file import read_spec_file

if __name__ == "__main__":
    command = "run"
    with suppress(InputError, IndexError):  # a faulty spec is left for the command to refuse
        if str(read_spec_file(sys.argv[1]).get("job")).lower() == "nightly":
            command = "nightly"
    sys.argv.insert(1, command)
    main()
