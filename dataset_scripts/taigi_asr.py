"""Breeze Taigi as Parquet, from your own copy of its clips with their Mandarin references.

    python taigi_asr.py --out taigi-asr --copy clips/metadata.csv

It takes the options of `asr-atlas dataset build`. With --shareable the output can be published on the Hub.
"""

import sys

from asr_atlas.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["dataset", "build", "taigi", *sys.argv[1:]]))
