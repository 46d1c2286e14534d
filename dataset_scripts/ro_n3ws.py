"""RO-N3WS as Parquet, from your own copies of its six test sets.

    python ro_n3ws.py --out ro-n3ws --copy protv=protv/test.csv --copy antena1=antena1/test.csv

It takes the options of `asr-atlas dataset build`. With --shareable the output can be published on the Hub.
"""

import sys

from asr_atlas.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["dataset", "build", "ro-n3ws", *sys.argv[1:]]))
