import logging
from concurrent.futures import ThreadPoolExecutor

import pytest

from asr_atlas.utils.errors import InputError, Option
from asr_atlas.utils.messages import collect_warnings, format_for_browser

logger = logging.getLogger("asr_atlas.test")


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        (("No language. Set ", Option("language", "eu"), "."), "No language. Set “Language”."),
        (("a.csv is ambiguous. Set ", Option("id_column"), "."), "a.csv is ambiguous."),
        (("No header. Add one, or set ", Option("layout", "plain"), "."), "No header. Add one."),
        ((Option("batch_size"), " is 0. Use ", Option("beams"), "."), "batch size is 0."),
        (("Version 1.2 failed. Retry later.",), "Version 1.2 failed. Retry later."),
    ],
)
def test_options_become_labels_and_other_remedies_are_omitted(parts, expected):
    assert format_for_browser(InputError(*parts), {"language": "Language"}) == expected


def test_warnings_of_other_threads_and_lower_levels_are_not_collected(caplog):
    caplog.set_level(logging.INFO, "asr_atlas")
    with collect_warnings() as records, ThreadPoolExecutor(1) as pool:
        logger.warning("%s is not UTF-8. Convert it, or set %s.", "a.csv", Option("encoding"))
        logger.info("Not a warning.")
        pool.submit(logger.warning, "Another request.").result()
    logger.warning("After the block.")
    assert list(map(format_for_browser, records)) == ["a.csv is not UTF-8. Convert it."]
