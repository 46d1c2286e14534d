"""The HTTP route that serves a clip's audio. A request names a row of a loaded run, never a file."""

import logging
from itertools import islice
from pathlib import Path
from urllib.parse import urlencode

from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from asr_atlas.app.clip_search import load_transcripts
from asr_atlas.app.result_sets import MeasuredResults
from asr_atlas.app.results_store import ResultsStore
from asr_atlas.audio.decoding import decode
from asr_atlas.audio.encoding import encode
from asr_atlas.audio.sources import AudioFile
from asr_atlas.audio.waveform import AudioError
from asr_atlas.corpora.parquet import find_embedded_audio
from asr_atlas.corpora.sources.local import DEMO, DEMO_MANIFEST
from asr_atlas.runs.anonymize import find_row_terms
from asr_atlas.runs.store import TRANSCRIPTS, read_transcript_lines
from asr_atlas.utils.errors import AtlasError
from asr_atlas.utils.hashing import compute_digest

logger = logging.getLogger(__name__)

_PATH = "atlas/clip"
_MAX_SECONDS = 1800
_MAX_ROW_DIGITS = 12


class AudioRoute:
    """Serves the audio of `store`. A `shared` page is open to other machines, so re-hosting terms apply."""

    def __init__(self, store: ResultsStore, *, shared: bool) -> None:
        self._store, self.shared = store, shared
        self.route = Route(f"/{_PATH}", self._respond)

    def get_url(self, results: MeasuredResults, system: str, row: int) -> str | None:
        """Return the relative URL of the clip at `row` of `system`, or None if it cannot be played."""
        query = urlencode({"results": results.key, "system": system, "row": row})
        return f"{_PATH}?{query}" if self._find_location(results, system, row) else None

    def _find_location(self, results: MeasuredResults, system: str, row: int) -> str | None:
        """Return the path or Hub address of the audio at `row` of `system`, or None if it is not served."""
        transcripts = load_transcripts(results, system)
        if transcripts is None or row >= len(transcripts.errors):
            return None
        terms = find_row_terms(transcripts.columns, row)
        if self.shared and terms and not terms.corpus.may_rehost:
            return None
        if results.runs[system].record["dataset"]["sources"] == [DEMO]:
            return str(DEMO_MANIFEST.with_name(f"{Path(transcripts.columns['id'][row]).stem}.opus"))
        location: str = transcripts.columns["audio"][row]
        # Results from the Hub were made on another machine, so their local paths do not apply here.
        return location if results.is_local or location.startswith("hf://") else None

    def _respond(self, request: Request) -> Response:
        query = request.query_params
        results = self._store.get_measured(query.get("results"))
        system, row = query.get("system", ""), query.get("row", "")[:_MAX_ROW_DIGITS]
        if results is None or system not in results.runs or not row.isdecimal():
            return PlainTextResponse("There is no such clip. Reload the page.", 404)
        try:
            return Response(self._encode_clip(results, system, int(row)), media_type="audio/wav")
        except (AudioError, AtlasError, OSError) as error:
            logger.info("No audio for row %s of %s: %s", row, system, error)
            return PlainTextResponse("This clip's audio has moved or changed since the run.", 404)

    def _encode_clip(self, results: MeasuredResults, system: str, row: int) -> bytes:
        location = self._find_location(results, system, row)
        if not location:
            raise AudioError("the run has no such row, or it may not be played")
        content = (find_embedded_audio(location) or AudioFile(Path(location))).fetch()
        lines = read_transcript_lines(results.runs[system].directory / TRANSCRIPTS)
        line = next(islice(lines, row, None), {})
        # The file may have been replaced since the run.
        if not line.get("audio_digest", "").startswith(compute_digest(content)):
            raise AudioError("it is not the audio that was transcribed")
        start, end, channel = line.get("start"), line.get("end"), line.get("channel")
        return encode(decode(content, start, end, channel, max_seconds=_MAX_SECONDS))
