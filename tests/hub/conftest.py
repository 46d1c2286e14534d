from support.fake_hub import hub  # noqa: F401
