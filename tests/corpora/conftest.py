from support.corpus_host import host  # noqa: F401
from support.fake_hub import hub  # noqa: F401
