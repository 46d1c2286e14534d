"""The entry point of `python -m asr_atlas`."""

from asr_atlas.cli.main import main

raise SystemExit(main())
