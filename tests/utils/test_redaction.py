"""Credentials and absolute paths are removed from text, and everything else is kept."""

import pytest

from asr_atlas.utils.redaction import redact, redact_model_name, redact_secrets

SECRET = "q7Zr41xWv9Lm02Tb55Kd"
COMMANDS = [
    "prog --api-key {} -f {{audio}}",
    "prog --api_key='{}'",
    "prog --token={}",
    "prog -token {}",
    "prog --key {}",
    "prog --deepgram-key {}",
    "prog --password '{} and more'",
    "prog -k {}",
    "prog sk-proj-{}",
    "prog hf_{}",
    "KEY={} prog",
    "env DEEPGRAM_API_KEY={} prog",
    "curl -H 'Authorization: Bearer {}' host",
    'curl -H "Authorization: Token {}" host',
    "curl -H xi-api-key:{} host",
    "curl --header='Ocp-Apim-Subscription-Key: {}' host",
    "curl -u me:{} host",
    "curl https://me:{}@host/v1",
    "curl 'https://host/v1?model=large&key={}&language=es'",
    "curl https://host/v1?access_token={}",
    """curl -d '{{"apiKey": "{}", "model": "large"}}' host""",
    "sh -c 'prog --api-key {}'",
]


@pytest.mark.parametrize("template", COMMANDS)
def test_credential_is_redacted_and_rotation_keeps_the_name(template):
    name = redact_model_name(f"command:{template.format(SECRET)}")
    assert SECRET not in name
    assert "***" in name
    assert redact_model_name(f"command:{template.format(SECRET[::-1])}") == name
    assert redact_model_name(name) == redact(name) == name


@pytest.mark.parametrize(
    "text",
    [
        "command:prog --max-tokens 100 --eos-token '</s>' --language-token es --text-key sentence",
        "command:prog --no-auth {audio} --pass 2 --tokenizer bpe5000 --keyword hola -t 4",
        "command:prog --revision 0123456789abcdef0123456789abcdef01234567 -m models/sk-whisper-small-slovak",
        "command:curl 'https://host:8000/v1/audio?model=large-v3&language=es'",
        "python:code/system.py:transcribe",
        "openai:openai/whisper-large-v3",
        "./checkpoints/best",
        "KeyError: 'text' in 3/4 clips, and/or 1 / 2",
    ],
)
def test_ordinary_text_is_unchanged(text):
    assert redact(text) == redact_model_name(text) == text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("python:/home/ana/asr/system.py:run", "python:.../system.py:run"),
        ("No such file: '/home/ana/my data/a b.json'", "No such file: '.../a b.json'"),
        ("cannot open /Users/Ana Ruiz/asr/m.bin: denied", "cannot open .../m.bin: denied"),
        (r"--model=C:\Users\ana\m.onnx -v", "--model=.../m.onnx -v"),
        ("in /home/ana", "in .../~"),
        ("~/asr/a.bin, ~ana/b.bin, $HOME/c.bin", ".../a.bin, .../b.bin, .../c.bin"),
        (r"%USERPROFILE%\a.bin, C:\b.wav, //server/share/c.wav", ".../a.bin, .../b.wav, .../c.wav"),
        ("file:///srv/data/a.wav and /srv/b.wav", ".../a.wav and .../b.wav"),
        (f"Command '['prog', '--token', '{SECRET}']' failed", "Command '['prog', '--token', '***']' failed"),
    ],
)
def test_redact_shortens_paths_and_is_idempotent(text, expected):
    assert redact(text) == redact(expected) == expected


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("/home/{}/my runs/best", "best"),
        ("ctranslate2:/home/{}/best", "ctranslate2:best"),
        ("python:/home/{}/my code/system.py:run", "python:system.py:run"),
        (
            "command:/usr/bin/python '/home/{}/my code/a b.py' --lm=/srv/lm.bin {{audio}}",
            "command:python 'a b.py' --lm=lm.bin {audio}",
        ),
    ],
)
def test_models_in_different_directories_keep_different_names(template, expected):
    first, second = (redact_model_name(template.format(user)) for user in ("ana", "ben"))
    assert first.rpartition(" [")[0] == second.rpartition(" [")[0] == expected
    assert first != second
    assert redact_model_name(first) == first


def test_credentials_from_the_context_and_the_environment_are_redacted(monkeypatch):
    assert redact_secrets(f"{SECRET} is invalid", f"prog --api-key {SECRET}") == "*** is invalid"
    monkeypatch.setenv("VENDOR_API_KEY", SECRET)
    assert redact(f"prog {SECRET}") == "prog ***"
