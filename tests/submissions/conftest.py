from support.fake_hub import hub  # noqa: F401
from support.submissions import checkpoint, tiny_whisper  # noqa: F401
