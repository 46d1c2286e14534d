"""CAMÕES as Parquet, from your own copies: a directory with a manifest or a subdirectory per corpus.

    python camoes.py --out camoes --copy my-corpora

It takes the options of `asr-atlas dataset build`. With --shareable the output can be published on the Hub.
"""

import sys

from asr_atlas.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["dataset", "build", "camoes", *sys.argv[1:]]))
