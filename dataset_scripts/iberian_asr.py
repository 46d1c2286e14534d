"""The Iberian benchmark as Parquet. German needs your own copy of Common Voice.

    python iberian_asr.py --out iberian-asr --copy cv-corpus-24.0-2025-12-05-de.tar.gz

It takes the options of `asr-atlas dataset build`. With --shareable the output can be published on the Hub.
"""

import sys

from asr_atlas.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["dataset", "build", "iberian", *sys.argv[1:]]))
