"""Has a captioner become worse? `compare` and `nightly`."""
