"""Time every feature through each interface and its peer, and print a Markdown table.

python eval/speed/run.py [GROUP ...], where a group is the end of a cases_<group>.py file in this directory.
"""

import argparse
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

from harness import measure_case

GROUPS = sorted(path.stem.removeprefix("cases_") for path in Path(__file__).parent.glob("cases_*.py"))


def main() -> None:
    """Time the groups that the command line names."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"default: {' '.join(GROUPS)}")
    groups = parser.parse_args().groups or GROUPS
    if unknown := set(groups) - set(GROUPS):
        parser.error(f"no group {', '.join(unknown)}; choose from {', '.join(GROUPS)}")
    print("| Feature | Interface | Size | Seconds | Peer | Peer's seconds | Times as fast |")
    print("|---|---|---|--:|---|--:|--:|")
    for group in groups:
        with TemporaryDirectory() as work_directory:
            for case in import_module(f"cases_{group}").build_cases(Path(work_directory)):
                duration, peer_duration = measure_case(case)
                peer_cells = (
                    f"{case.peer_name} | {peer_duration:.3g} | {peer_duration / duration:.1f}"
                    if peer_duration
                    else " | | "
                )
                print(
                    f"| {case.feature} | {case.interface} | {case.size} | {duration:.3g} | {peer_cells} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
