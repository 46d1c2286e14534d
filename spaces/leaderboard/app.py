"""The ASR Atlas leaderboard as a Space. Its settings are in space.toml."""

import logging
import os
from pathlib import Path

# This must precede anything that initializes CUDA. Outside ZeroGPU, its decorator has no effect.
import spaces
from asr_atlas.app.leaderboard import serve
from asr_atlas.app.settings import read_settings

logging.basicConfig()
logging.getLogger("asr_atlas").setLevel(logging.INFO)
# A Space is reached only through the Hub's proxies, so the client is the last address before theirs.
if "SPACE_ID" in os.environ:
    os.environ.setdefault("FORWARDED_ALLOW_IPS", "127.0.0.1,::1,10.0.0.0/8,172.16.0.0/12,192.168.0.0/16")

serve(
    read_settings(Path(__file__).with_name("space.toml")),
    # Spaces set this to 0.0.0.0; elsewhere the page listens on loopback only.
    host=os.environ.get("GRADIO_SERVER_NAME", "127.0.0.1"),
    on_gpu=spaces.GPU,
)
